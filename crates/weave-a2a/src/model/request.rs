use serde::{Deserialize, Serialize};

use crate::{
    ContextId, Message, Metadata, PushConfig, Task, TaskId, TaskState, Timestamp,
    json::{integer_or_zero, null_as_default, plainly_optional, record},
};

record! {
    /// Starts or continues a task.
    pub struct SendMessage {
        always {
            /// The message.
            message: Message,
        }
        when_set {
            /// How to answer.
            configuration: SendConfiguration,
            /// Free-form members.
            metadata: Metadata,
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}

impl SendMessage {
    /// Asks for the answer as soon as the task exists.
    pub fn returning_immediately(mut self) -> Self {
        self.configuration.return_immediately = true;
        self
    }
}

impl From<Message> for SendMessage {
    fn from(message: Message) -> Self {
        Self { message, ..Self::default() }
    }
}

record! {
    /// How a send is answered.
    pub struct SendConfiguration {
        always {}
        when_set {
            /// Media types that the caller can use.
            #[serde(alias = "accepted_output_modes")]
            accepted_output_modes: Vec<String>,
            /// A webhook for the task.
            #[serde(alias = "task_push_notification_config")]
            task_push_notification_config: Option<PushConfig>,
            /// At most this many of the latest messages.
            #[serde(alias = "history_length")]
            history_length: Option<i32>,
            /// Answer once the task exists, not once it has ended or waits.
            #[serde(alias = "return_immediately")]
            return_immediately: bool,
        }
    }
}

plainly_optional!(SendConfiguration);

record! {
    /// Reads a task.
    pub struct GetTask {
        always {
            /// The task.
            id: TaskId,
        }
        when_set {
            /// At most this many of the latest messages.
            #[serde(alias = "history_length")]
            history_length: Option<i32>,
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}

record! {
    /// Cancels a task.
    pub struct CancelTask {
        always {
            /// The task.
            id: TaskId,
        }
        when_set {
            /// Free-form members.
            metadata: Metadata,
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}

record! {
    /// Streams a task's events.
    pub struct SubscribeToTask {
        always {
            /// The task.
            id: TaskId,
        }
        when_set {
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}

macro_rules! made_from_task_id {
    ($($name:ident.$field:ident),*) => {$(
        impl From<TaskId> for $name {
            fn from($field: TaskId) -> Self {
                Self { $field, ..Self::default() }
            }
        }
    )*};
}

made_from_task_id!(GetTask.id, CancelTask.id, SubscribeToTask.id, ListPushConfigs.task_id);

record! {
    /// Lists the caller's tasks, the latest status first.
    pub struct ListTasks {
        always {}
        when_set {
            /// Only tasks of this conversation.
            #[serde(alias = "context_id")]
            context_id: Option<ContextId>,
            /// Only tasks in this state.
            status: TaskState,
            /// Only tasks whose status began at or after this moment.
            #[serde(alias = "status_timestamp_after")]
            status_timestamp_after: Option<Timestamp>,
            /// From 1 to 100; 50 if absent.
            #[serde(alias = "page_size")]
            page_size: Option<i32>,
            /// From the page before.
            #[serde(alias = "page_token")]
            page_token: String,
            /// At most this many of each task's latest messages.
            #[serde(alias = "history_length")]
            history_length: Option<i32>,
            /// Whether to include artifacts.
            #[serde(alias = "include_artifacts")]
            include_artifacts: Option<bool>,
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}

/// One page of tasks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
#[non_exhaustive]
pub struct TaskPage {
    /// The tasks.
    #[serde(deserialize_with = "null_as_default")]
    pub tasks: Vec<Task>,
    /// Fetches the next page; empty on the last.
    #[serde(alias = "next_page_token", deserialize_with = "null_as_default")]
    pub next_page_token: String,
    /// The page size that was used.
    #[serde(alias = "page_size", deserialize_with = "integer_or_zero")]
    pub page_size: i32,
    /// How many tasks fit the filters, over all pages.
    #[serde(alias = "total_size", deserialize_with = "integer_or_zero")]
    pub total_size: i32,
}

record! {
    /// Names one push config, to read or delete it.
    pub struct PushConfigName {
        always {
            /// The task.
            #[serde(alias = "task_id")]
            task_id: TaskId,
            /// The config.
            id: String,
        }
        when_set {
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}

impl PushConfigName {
    /// Names a config of a task.
    pub fn new(task_id: TaskId, id: impl Into<String>) -> Self {
        Self { task_id, id: id.into(), tenant: String::new() }
    }
}

record! {
    /// Lists a task's push configs.
    pub struct ListPushConfigs {
        always {
            /// The task.
            #[serde(alias = "task_id")]
            task_id: TaskId,
        }
        when_set {
            /// At most this many.
            #[serde(alias = "page_size")]
            page_size: Option<i32>,
            /// From the page before.
            #[serde(alias = "page_token")]
            page_token: String,
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}

record! {
    /// Reads the card as it is for this caller.
    pub struct GetExtendedAgentCard {
        always {}
        when_set {
            /// Routing label from the card's interface.
            tenant: String,
        }
    }
}
