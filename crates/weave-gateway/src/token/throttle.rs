//! Bounds the signature checks that strangers can cause. A token that has passed before needs none.

use std::{
    net::IpAddr,
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::sync::Cache;
use parking_lot::Mutex;

use super::Refusal;

/// From everyone together.
const CHECKS: Quota = Quota::per_second(NonZeroU32::new(4000).unwrap());
/// From one address, so that it cannot use up the rest's share.
const FORGERIES: Quota =
    Quota::per_second(NonZeroU32::new(20).unwrap()).allow_burst(NonZeroU32::new(100).unwrap());
const MAX_SOURCES: u64 = 10_000;

pub(super) struct Throttle {
    checks: DefaultDirectRateLimiter,
    forgers: Cache<IpAddr, Arc<Forger>>,
}

struct Forger {
    forgeries: DefaultDirectRateLimiter,
    refused_until: Mutex<Instant>,
}

impl Throttle {
    pub(super) fn new() -> Self {
        let forgers = Cache::builder().max_capacity(MAX_SOURCES).time_to_idle(Duration::from_secs(60));
        Self { checks: RateLimiter::direct(CHECKS), forgers: forgers.build() }
    }

    pub(super) fn admit(&self, source: IpAddr) -> Result<(), Refusal> {
        let forger = self.forgers.get(&source);
        let is_refused = forger.is_some_and(|forger| Instant::now() < *forger.refused_until.lock());
        if is_refused || self.checks.check().is_err() { Err(Refusal::RateLimited) } else { Ok(()) }
    }

    /// Whether it has lately sent a wrong signature, or named a key that does not exist.
    pub(super) fn is_suspect(&self, source: IpAddr) -> bool {
        self.forgers.contains_key(&source)
    }

    pub(super) fn suspect(&self, source: IpAddr) {
        self.forger(source);
    }

    pub(super) fn count_forgery(&self, source: IpAddr) {
        let forger = self.forger(source);
        if forger.forgeries.check().is_err() {
            *forger.refused_until.lock() = Instant::now() + FORGERIES.replenish_interval();
        }
    }

    fn forger(&self, source: IpAddr) -> Arc<Forger> {
        let new =
            || Forger { forgeries: RateLimiter::direct(FORGERIES), refused_until: Instant::now().into() };
        self.forgers.get_with(source, || new().into())
    }
}
