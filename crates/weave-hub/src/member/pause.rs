//! How a loop waits for a hub that is down.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use weave_agent::CallError;

/// Jitter adds up to as much again, so that a fleet does not come back to a restarted hub all at once.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(1500))
    .with_jitter()
    .without_max_times();
/// However long a hub asks us to wait.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(30);

/// Backs off between failures, and logs an outage once and not at each try.
pub(super) struct Outage {
    work: &'static str,
    pauses: ExponentialBackoff,
    logged: Option<std::mem::Discriminant<CallError>>,
}

impl Outage {
    /// `work` completes "cannot ...".
    pub(super) fn of(work: &'static str) -> Self {
        Self { work, pauses: PAUSES.build(), logged: None }
    }

    /// How long to wait before the next try.
    pub(super) fn after(&mut self, error: &CallError) -> Duration {
        let kind = Some(std::mem::discriminant(error));
        if std::mem::replace(&mut self.logged, kind) != kind {
            tracing::warn!(%error, "cannot {}; trying on", self.work);
        }
        let pause = match error {
            CallError::RateLimited(refusal) => refusal.retry_after().unwrap_or_default(),
            _ => Duration::ZERO,
        };
        self.pauses.next().unwrap_or_default().max(pause.min(LONGEST_ASKED_PAUSE))
    }

    pub(super) fn end(&mut self) {
        self.pauses = PAUSES.build();
        if self.logged.take().is_some() {
            tracing::info!("can {} again", self.work);
        }
    }
}
