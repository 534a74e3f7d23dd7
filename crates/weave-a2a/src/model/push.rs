use crate::{
    Secret, TaskId,
    json::{plainly_optional, record},
};

record! {
    /// Where to post a task's events.
    pub struct PushConfig {
        always {
            /// The webhook.
            url: String,
        }
        when_set {
            /// Unique within the task; the server picks one if it is empty.
            id: String,
            /// The task. Left out when the config comes with the task's first message.
            #[serde(alias = "task_id")]
            task_id: Option<TaskId>,
            /// Sent back with each delivery, in `X-A2A-Notification-Token`.
            token: Secret,
            /// Sent with each delivery, in `Authorization`.
            authentication: Option<PushAuthentication>,
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}

impl PushConfig {
    /// A config with no credentials.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }
}

record! {
    /// The credentials that a webhook wants.
    pub struct PushAuthentication {
        always {
            /// An HTTP authentication scheme, such as `Bearer`.
            scheme: String,
        }
        when_set {
            /// What follows the scheme.
            credentials: Secret,
        }
    }
}

impl PushAuthentication {
    /// Credentials under a scheme.
    pub fn new(scheme: impl Into<String>, credentials: Secret) -> Self {
        Self { scheme: scheme.into(), credentials }
    }
}

record! {
    /// One page of a task's push configs.
    pub struct PushConfigPage {
        always {
            /// The configs.
            configs: Vec<PushConfig>,
        }
        when_set {
            /// Fetches the next page; empty on the last.
            #[serde(alias = "next_page_token")]
            next_page_token: String,
        }
    }
}

plainly_optional!(Option<PushConfig>, Option<PushAuthentication>);
