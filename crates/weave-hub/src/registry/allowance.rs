//! A limit on the work that one caller causes, as one request can cost a thousand times another.

use std::num::NonZeroU32;

use governor::{DefaultKeyedRateLimiter, Quota, clock::Clock};
use weave_a2a::{Error, ErrorKind};
use weave_id::SpiffeId;

/// How many seconds' worth may be spent at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(20).unwrap();

pub(super) struct Allowance {
    limiter: DefaultKeyedRateLimiter<SpiffeId>,
    what: &'static str,
}

impl Allowance {
    pub(super) fn new(what: &'static str, per_second: u32) -> Self {
        let rate = NonZeroU32::new(per_second.min(1_000_000)).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        Self { limiter: DefaultKeyedRateLimiter::keyed(quota), what }
    }

    pub(super) fn spend(&self, caller: &SpiffeId) -> Result<(), Error> {
        self.limiter.check_key(caller).map_err(|early| {
            Error::new(ErrorKind::RateLimited, format!("this caller is over its rate of {}", self.what))
                .with_retry_after(early.wait_time_from(self.limiter.clock().now()))
        })
    }

    /// Forgets the callers who owe nothing.
    pub(super) fn tidy(&self) {
        self.limiter.retain_recent();
    }
}
