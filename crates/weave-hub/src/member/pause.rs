//! How a loop waits for a hub that is down.

use std::time::Duration;

use weave_agent::CallError;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// However long a hub asks us to wait.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(30);

/// Backs off between failures, and logs an outage once and not at each try.
pub(super) struct Outage {
    work: &'static str,
    next_pause: Duration,
    logged: Option<std::mem::Discriminant<CallError>>,
}

impl Outage {
    /// `work` completes "cannot ...".
    pub(super) fn of(work: &'static str) -> Self {
        Self { work, next_pause: FIRST_PAUSE, logged: None }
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
        // Jittered, so that a fleet does not come back to a restarted hub all at once.
        let jittered = self.next_pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next_pause = (self.next_pause * 2).min(LONGEST_PAUSE);
        jittered.max(pause.min(LONGEST_ASKED_PAUSE))
    }

    pub(super) fn end(&mut self) {
        self.next_pause = FIRST_PAUSE;
        if self.logged.take().is_some() {
            tracing::info!("can {} again", self.work);
        }
    }
}
