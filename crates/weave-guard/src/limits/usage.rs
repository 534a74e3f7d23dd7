//! What one caller has used.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, RateLimiter, clock::Clock};
use weave_a2a::{Error, ErrorKind, Request};

use super::{CallerQuota, OpenRequest};
use crate::chain;

/// Nobody can know when an open request will end.
const CROWDED_WAIT: Duration = Duration::from_secs(1);
const RESERVE: u32 = 16;

pub(super) struct Usage {
    usual: Meter,
    /// For upkeep, which a caller needs most when its own streams have used up the rest.
    reserve: Meter,
    pub(super) seen_at: Instant,
    pub(super) reported_at: Option<Instant>,
    /// Refusals since then.
    pub(super) unreported: u64,
}

struct Meter {
    rate: Option<DefaultDirectRateLimiter>,
    max_concurrent: usize,
    /// Each open request holds a clone.
    places: Arc<()>,
}

impl Usage {
    pub(super) fn new(quota: CallerQuota) -> Self {
        let reserve = CallerQuota::default().rate(RESERVE.into(), RESERVE).max_concurrent(RESERVE as usize);
        Self {
            usual: Meter::new(quota),
            reserve: Meter::new(reserve),
            seen_at: Instant::now(),
            reported_at: None,
            unreported: 0,
        }
    }

    pub(super) fn charge(&mut self, request: &Request) -> Result<OpenRequest, Error> {
        self.seen_at = Instant::now();
        if !is_upkeep(request) {
            return self.usual.charge();
        }
        // The reserve is soon full again, so its wait is the one to tell.
        self.reserve.charge().or_else(|refusal| self.usual.charge().map_err(|_| refusal))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.usual.open() + self.reserve.open() == 0
    }
}

impl Meter {
    fn new(quota: CallerQuota) -> Self {
        let CallerQuota { rate, max_concurrent } = quota;
        Self { rate: rate.map(RateLimiter::direct), max_concurrent, places: Arc::default() }
    }

    /// A refused request costs nothing.
    fn charge(&mut self) -> Result<OpenRequest, Error> {
        if self.open() >= self.max_concurrent {
            let problem = format!("too many open requests: this caller may have {}", self.max_concurrent);
            return Err(Error::new(ErrorKind::RateLimited, problem).with_retry_after(CROWDED_WAIT));
        }
        if let Some(rate) = &self.rate
            && let Err(early) = rate.check()
        {
            let wait = early.wait_time_from(rate.clock().now());
            let problem = "too many requests: this caller is over its rate";
            return Err(Error::new(ErrorKind::RateLimited, problem).with_retry_after(wait));
        }
        Ok(OpenRequest { _place: self.places.clone() })
    }

    fn open(&self) -> usize {
        Arc::strong_count(&self.places) - 1
    }
}

/// Requests that start no work: reading the card, and ending or renewing a task.
pub(super) fn is_upkeep(request: &Request) -> bool {
    match request.as_send() {
        Some(send) => send.message.task_id.is_some() && chain::is_about_renewal(&send.message),
        None => matches!(request, Request::GetAgentCard | Request::CancelTask(_)),
    }
}
