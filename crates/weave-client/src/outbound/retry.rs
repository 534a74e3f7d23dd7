//! Trying again, within a call's limit, after errors that may pass and that mean that nothing was done.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep, timeout};
use weave_a2a::{ErrorKind, Timestamp};

use super::{CallError, CallMonitor, CallOptions};

/// How long a durable task tries to reach an agent. It covers a restart, and a wrong address still shows soon.
const ABSENCE: Duration = Duration::from_secs(20);

impl CallMonitor {
    /// Any task waits when it is told to, and a durable one also for an agent that is away. If the time runs out,
    /// the error is the last that a try met.
    pub(super) async fn with_retries<T, F>(
        &self,
        options: &CallOptions,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let run = options.parent_task.as_ref().map(|parent_task| &parent_task.run);
        let mut margins = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_millis(500))
            .with_jitter()
            .without_max_times()
            .build();
        let (began, until) = (Instant::now(), Timestamp::now().after(limit));
        let mut last = CallError::TimedOut(limit);
        let (mut absent_since, mut absence) = (None, ABSENCE);
        loop {
            last = match timeout(until.remaining(), attempt()).await {
                Ok(Err(error)) => error,
                Ok(done) => return done,
                Err(_) => return Err(last),
            };
            let (CallError::RateLimited(cause) | CallError::Unreachable(cause)) = &last else {
                return Err(last);
            };
            let asked = cause.retry_after().unwrap_or_default();
            let may_pass = match cause.kind() {
                ErrorKind::RateLimited | ErrorKind::Unavailable if cause.retry_after().is_some() => {
                    absent_since = None;
                    run.is_some()
                }
                ErrorKind::Unavailable | ErrorKind::Unreachable => {
                    // An open circuit must not use up the tries.
                    absence = absence.max(ABSENCE + asked);
                    let since = absent_since.get_or_insert_with(Instant::now);
                    run.is_some_and(|run| run.is_durable()) && since.elapsed() < absence
                }
                _ => false,
            };
            let pause = asked.max((began.elapsed() / 20).min(ABSENCE)) + margins.next().unwrap_or_default();
            if !may_pass || pause >= until.remaining() {
                return Err(last);
            }
            self.unless_stopped(sleep(pause)).await?;
        }
    }
}
