//! Keeps settings inside what clocks and semaphores can hold, so that no value causes a panic.

use std::time::Duration;

use tokio::sync::Semaphore;

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(crate) fn span(duration: Duration) -> Duration {
    duration.clamp(Duration::from_millis(1), YEAR)
}

pub(crate) fn count(limit: usize) -> usize {
    limit.clamp(1, Semaphore::MAX_PERMITS)
}
