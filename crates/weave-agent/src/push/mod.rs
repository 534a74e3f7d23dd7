//! Delivery of push notifications over HTTP.

mod targets;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use reqwest::{
    StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue},
};
use weave_a2a::{Error, PushConfig, async_trait};
use weave_guard::{Inbound, LiveDecision, Stage, is_denial};
use weave_tasks::{Delivery, Notification, Webhooks};

pub use self::targets::{PushSettings, is_public_address};
use self::targets::{Scheme, ScreeningResolver};
use crate::task_policy::TaskPolicy;

/// What policy is asked when a webhook is registered, and again before each delivery.
const OPERATION: &str = "CreateTaskPushNotificationConfig";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CREDENTIAL_BYTES: usize = 8192;

pub(crate) struct HttpWebhooks {
    settings: Arc<PushSettings>,
    policy: Arc<TaskPolicy>,
    /// One for each [`Scheme`], made on first use, since loading the system's roots would slow the start.
    clients: [OnceLock<reqwest::Result<reqwest::Client>>; 2],
}

/// A webhook that comes with a message needs the same right as one that comes alone.
pub(crate) struct WebhookRight;

#[async_trait]
impl Stage for WebhookRight {
    async fn admit(&self, inbound: &mut Inbound<'_>, _: &LiveDecision) -> Result<(), Error> {
        let send = inbound.request().as_send();
        if send.is_none_or(|send| send.configuration.task_push_notification_config.is_none()) {
            return Ok(());
        }
        // Boxed, so that requests with no webhook do not carry the room for a decision.
        Box::pin(async {
            inbound.policy().check_peer(inbound.caller(), OPERATION, inbound.subject()).await?.check().await
        })
        .await
        .map(drop)
    }
}

impl HttpWebhooks {
    pub(crate) fn new(settings: PushSettings, policy: Arc<TaskPolicy>) -> Self {
        Self { settings: Arc::new(settings), policy, clients: Default::default() }
    }

    fn client(&self, scheme: Scheme) -> &reqwest::Result<reqwest::Client> {
        self.clients[scheme as usize].get_or_init(|| {
            weave_client::plain_http::client(matches!(scheme, Scheme::Https))
                .dns_resolver(Arc::new(ScreeningResolver { settings: self.settings.clone(), scheme }))
                .pool_max_idle_per_host(2)
                .timeout(TIMEOUT)
                .build()
        })
    }

    async fn post(&self, notification: &Notification<'_>) -> Result<StatusCode, Delivery> {
        let refused = |error: &dyn std::fmt::Display| Delivery::Refused(error.to_string());
        let (url, scheme) =
            self.settings.screen_url(&notification.config.url).map_err(|error| refused(&error))?;
        let request = (self.client(scheme).as_ref().map_err(|error| refused(error))?.post(url))
            .headers(credentials(notification.config).map_err(|error| refused(&error))?)
            .header(CONTENT_TYPE, notification.media_type)
            .body(notification.body.clone());
        let response = request
            .send()
            .await
            .map_err(|error| Delivery::Failed(weave_client::plain_http::describe(error)))?;
        Ok(response.status())
    }
}

#[async_trait]
impl Webhooks for HttpWebhooks {
    fn check(&self, config: &PushConfig) -> Result<(), Error> {
        self.settings.screen_url(&config.url)?;
        credentials(config).map(drop)
    }

    async fn deliver(&self, notification: Notification<'_>) -> Delivery {
        if let Err(refusal) = self.policy.check(notification.owner, OPERATION, notification.origin).await {
            return match is_denial(&refusal) {
                true => Delivery::Refused(refusal.to_string()),
                false => Delivery::Failed(refusal.to_string()),
            };
        }
        match self.post(&notification).await {
            Ok(status) if status.is_success() => Delivery::Done,
            Ok(status) if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                Delivery::Failed(format!("HTTP {status}"))
            }
            Ok(status) => Delivery::Refused(format!("HTTP {status}")),
            Err(outcome) => outcome,
        }
    }
}

fn credentials(config: &PushConfig) -> Result<HeaderMap, Error> {
    let secret = |field, text: &str| {
        let value = HeaderValue::try_from(text).ok().filter(|value| value.len() <= MAX_CREDENTIAL_BYTES);
        let mut value = value.ok_or_else(|| Error::invalid_field(field, "does not fit in an HTTP header"))?;
        value.set_sensitive(true);
        Ok::<_, Error>(value)
    };
    let mut headers = HeaderMap::new();
    if !config.token.expose().is_empty() {
        headers.insert("x-a2a-notification-token", secret("token", config.token.expose())?);
    }
    if let Some(authentication) = &config.authentication {
        if authentication.scheme.is_empty() {
            return Err(Error::invalid_field("authentication.scheme", "is required"));
        }
        let value = format!("{} {}", authentication.scheme, authentication.credentials.expose());
        headers.insert(AUTHORIZATION, secret("authentication", value.trim_end())?);
    }
    Ok(headers)
}
