use bytes::Bytes;
use weave_a2a::{Error, PushConfig, async_trait};

use crate::Origin;

/// Posts push notifications. The engine keeps the configs, the order and the retries.
#[async_trait]
pub trait Webhooks: Send + Sync {
    /// Refuses a config that could never be delivered to, or must not be.
    fn check(&self, config: &PushConfig) -> Result<(), Error>;

    /// Tries once, within a bounded time.
    async fn deliver(&self, notification: Notification<'_>) -> Delivery;
}

/// One event on its way to one webhook.
#[non_exhaustive]
pub struct Notification<'a> {
    /// Whose task it is.
    pub owner: &'a str,
    /// How the task began.
    pub origin: &'a Origin,
    /// Where to post, with credentials.
    pub config: &'a PushConfig,
    /// The type of `body`.
    pub media_type: &'static str,
    /// What to post.
    pub body: Bytes,
}

/// What became of a [`Notification`]. The texts go to the agent's log.
#[derive(Debug)]
#[non_exhaustive]
pub enum Delivery {
    /// The webhook took it.
    Done,
    /// It may get through later.
    Failed(String),
    /// It never will; go on with the next event.
    Refused(String),
}
