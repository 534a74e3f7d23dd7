//! Per-caller limits on rate and concurrency. They come before policy, so that a flood costs no decisions
//! and no audit records.

mod settings;
mod usage;

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use futures::StreamExt;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use weave_a2a::{Error, ErrorKind, Request, Response};
use weave_id::SpiffeId;

pub use self::settings::{CallerLimits, CallerQuota};
use self::usage::{Usage, is_upkeep};
use crate::{Owner, Roster};

/// The least time between two log lines about one caller.
const QUIET: Duration = Duration::from_secs(60);
/// For all callers together.
const LOG_LINES: Quota = Quota::per_minute(NonZeroU32::new(60).unwrap());

pub(crate) struct Limiter {
    limits: CallerLimits,
    usages: Mutex<HashMap<SpiffeId, Usage>>,
    log_lines: DefaultDirectRateLimiter,
}

/// One request's place among its caller's.
pub(crate) struct OpenRequest {
    _place: Arc<()>,
}

impl Limiter {
    pub(crate) fn new(limits: CallerLimits) -> Self {
        Self { limits, usages: Mutex::default(), log_lines: RateLimiter::direct(LOG_LINES) }
    }

    pub(crate) fn admit(
        &self,
        owner: &Owner,
        roster: &Roster,
        request: &Request,
        is_shed: bool,
    ) -> Result<OpenRequest, Error> {
        // Each person at a gateway has the gateway's quota to themselves. Any other caller could make people up.
        let is_own = owner.user().is_some() && roster.is_gateway(owner.caller());
        let caller = if is_own { owner.actor() } else { owner.caller() };
        let mut usages = self.usages.lock();
        let is_full = usages.len() >= self.limits.max_callers && !usages.contains_key(caller);
        if is_full && !make_room(&mut usages) {
            drop(usages);
            if self.log_lines.check().is_ok() {
                tracing::warn!(%caller, "a new caller is refused: `max_callers` others have requests open");
            }
            return Err(Error::new(ErrorKind::Unavailable, "too many callers have requests open; try again"));
        }
        let usage =
            usages.entry(caller.clone()).or_insert_with(|| Usage::new(self.limits.quota_of(owner.caller())));
        let outcome =
            if is_shed && !is_upkeep(request) { Err(Error::overloaded()) } else { usage.charge(request) };
        if let Err(reason) = &outcome
            && let Some(refused) = self.count_refusal(usage)
        {
            drop(usages);
            tracing::warn!(%caller, refused, %reason, "a caller is over its limit");
        }
        outcome
    }

    /// If a log line is due, the number of refusals that it stands for.
    fn count_refusal(&self, usage: &mut Usage) -> Option<u64> {
        usage.unreported += 1;
        if usage.reported_at.is_some_and(|at| at.elapsed() < QUIET) || self.log_lines.check().is_err() {
            return None;
        }
        usage.reported_at = Some(Instant::now());
        Some(std::mem::take(&mut usage.unreported))
    }
}

impl OpenRequest {
    /// A stream keeps the place until it ends or is dropped.
    pub(crate) fn lasting_through(self, response: Response) -> Response {
        let Response::Stream(mut events) = response else { return response };
        let mut open = Some(self);
        Response::Stream(Box::pin(futures::stream::poll_fn(move |cx| {
            let next = events.poll_next_unpin(cx);
            open.take_if(|_| matches!(next, Poll::Ready(None)));
            next
        })))
    }
}

/// Forgets the half of the idle callers that was seen longest ago, so that the search is rare. One that keeps
/// being refused keeps being seen, and its debt stays.
fn make_room(usages: &mut HashMap<SpiffeId, Usage>) -> bool {
    let idle = usages.values().filter(|usage| usage.is_idle());
    let mut seen: Vec<_> = idle.map(|usage| usage.seen_at).collect();
    let Some(last) = seen.len().checked_sub(1) else { return false };
    let cutoff = *seen.select_nth_unstable(last / 2).1;
    usages.retain(|_, usage| usage.seen_at > cutoff || !usage.is_idle());
    true
}
