//! Waiting out an agent's limits.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use crate::{Error, ErrorKind};

/// Paces the tries of one request that an agent refuses as [`ErrorKind::RateLimited`].
#[derive(Debug)]
pub struct Patience {
    began: Instant,
    limit: Duration,
    /// Added to the agent's wait, or all who were told the same moment would come back at once.
    margins: ExponentialBackoff,
}

impl Patience {
    /// Makes no pause that would end more than `limit` from now.
    pub fn new(limit: Duration) -> Self {
        let margins = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times()
            .build();
        Self { began: Instant::now(), limit, margins }
    }

    /// How long to pause before the next try. `None` if `error` is another kind, names no wait, or names
    /// one that does not fit.
    pub fn pause_after(&mut self, error: &Error) -> Option<Duration> {
        let asked = error.retry_after().filter(|_| error.kind() == ErrorKind::RateLimited)?;
        let pause = asked + self.margins.next()?;
        (self.began.elapsed() + pause < self.limit).then_some(pause)
    }
}
