//! Keeps a replica in step with the store, which announces nothing.

use std::{error::Error, time::Duration};

use tokio::time::{sleep, timeout};
use weave_a2a::async_trait;
use weave_agent::{AgentHandle, BackgroundService};
use weave_tasks::StoreError;

use crate::{registry::Registry, standing::Book};

/// How soon one replica learns what another has written.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// So that a connection that hangs does not end the upkeep for good.
const STEP_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Upkeep {
    pub(crate) registry: Registry,
    pub(crate) book: Book,
    pub(crate) heartbeat_interval: Duration,
}

#[async_trait]
impl BackgroundService for Upkeep {
    fn name(&self) -> &'static str {
        "the hub"
    }

    async fn prepare(&mut self) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.book.sync().await?;
        Ok(self.registry.load().await?)
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        let poll = POLL_INTERVAL.min(self.heartbeat_interval);
        tokio::select! {
            () = repeat("standing", poll, || self.book.sync()) => {}
            () = repeat("new agents", poll, || self.registry.follow_news()) => {}
            () = repeat("heartbeats", self.heartbeat_interval, || self.registry.sweep()) => {}
            () = agent.draining() => self.book.close(),
        }
    }
}

async fn repeat<F>(what: &str, pause: Duration, step: impl Fn() -> F)
where
    F: Future<Output = Result<(), StoreError>>,
{
    let mut was_failing = false;
    loop {
        sleep(pause).await;
        let outcome = timeout(STEP_LIMIT, step()).await;
        let outcome = outcome.unwrap_or_else(|late| Err(StoreError::Unavailable(late.into())));
        match (&outcome, was_failing) {
            (Err(error), false) => {
                let cause = error.source().map(ToString::to_string);
                tracing::warn!(%error, cause, "the hub cannot read {what} from its store");
            }
            (Ok(()), true) => tracing::info!("the hub reads {what} from its store again"),
            _ => {}
        }
        was_failing = outcome.is_err();
    }
}
