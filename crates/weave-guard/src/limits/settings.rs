use std::{num::NonZeroU32, time::Duration};

use weave_id::{PeerPattern, SpiffeId};

/// How much each caller may ask of an agent. Past it, requests are refused with HTTP 429.
///
/// ```
/// use weave_guard::{CallerLimits, CallerQuota};
///
/// let batch = "spiffe://example.org/agent/batch-*".parse()?;
/// let limits = CallerLimits::new(CallerQuota::default().rate(50.0, 100))
///     .for_callers(batch, CallerQuota::default().rate(0.5, 5).max_concurrent(2));
/// # Ok::<_, weave_id::ParseError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct CallerLimits {
    usual: CallerQuota,
    overrides: Vec<(PeerPattern, CallerQuota)>,
    pub(super) max_callers: usize,
}

/// What one caller may ask. The default has no limit on rate.
#[derive(Debug, Clone)]
#[must_use]
pub struct CallerQuota {
    pub(super) rate: Option<governor::Quota>,
    pub(super) max_concurrent: usize,
}

impl CallerLimits {
    /// Gives each caller a `quota` of its own.
    pub fn new(quota: CallerQuota) -> Self {
        Self { usual: quota, overrides: Vec::new(), max_callers: 20_000 }
    }

    /// Gives each caller that fits `pattern` this `quota` instead. The first pattern that fits decides.
    pub fn for_callers(mut self, pattern: PeerPattern, quota: CallerQuota) -> Self {
        self.overrides.push((pattern, quota));
        self
    }

    /// How many callers are kept count of; 20,000 by default. Those idle for longest make room for new ones.
    pub fn max_callers(self, callers: usize) -> Self {
        Self { max_callers: callers.max(1), ..self }
    }

    /// Holds callers to `fallback` in whichever of rate and concurrency these limits leave at the default.
    pub fn or(mut self, fallback: CallerQuota) -> Self {
        self.usual.rate = self.usual.rate.or(fallback.rate);
        if self.usual.max_concurrent == CallerQuota::default().max_concurrent {
            self.usual.max_concurrent = fallback.max_concurrent;
        }
        self
    }

    pub(super) fn quota_of(&self, caller: &SpiffeId) -> CallerQuota {
        let special = self.overrides.iter().find(|(pattern, _)| pattern.matches(caller));
        special.map_or(&self.usual, |(_, quota)| quota).clone()
    }
}

impl Default for CallerLimits {
    fn default() -> Self {
        Self::new(CallerQuota::default())
    }
}

impl CallerQuota {
    /// Allows `per_second` requests on average, 0.001 at the least, and after a rest `burst` at once, from
    /// one to a million. An infinite rate is no limit.
    pub fn rate(self, per_second: f64, burst: u32) -> Self {
        // Within these bounds a whole burst fits the limiter's 64 bits of nanoseconds.
        let interval = Duration::from_secs_f64(per_second.max(0.001).recip());
        let burst = NonZeroU32::new(burst.min(1_000_000)).unwrap_or(NonZeroU32::MIN);
        Self { rate: governor::Quota::with_period(interval).map(|rate| rate.allow_burst(burst)), ..self }
    }

    /// How many requests may be open at once, a stream until it ends; 25,000 by default, and one at the least.
    pub fn max_concurrent(self, requests: usize) -> Self {
        Self { max_concurrent: requests.max(1), ..self }
    }
}

impl Default for CallerQuota {
    fn default() -> Self {
        Self { rate: None, max_concurrent: 25_000 }
    }
}
