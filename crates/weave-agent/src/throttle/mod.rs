//! Per-caller limits on rate and concurrency. They come before policy, so that a flood costs no decisions
//! and no audit records.

mod account;
mod limits;
mod strain;

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeMetrics};
use weave_a2a::{Error, ErrorKind, Request, Response};
use weave_id::SpiffeId;

pub use self::limits::{CallerLimits, CallerQuota};
use self::{
    account::{Account, is_upkeep},
    strain::{Backlog, Strain},
};

/// The least time between two log lines about one caller.
const QUIET: Duration = Duration::from_secs(60);
const OVERLOAD_WAIT: Duration = Duration::from_secs(1);
/// For all callers together.
const LOG_LINES: Quota = Quota::per_minute(NonZeroU32::new(60).unwrap());

pub(crate) struct Throttle {
    limits: CallerLimits,
    accounts: Mutex<HashMap<SpiffeId, Account>>,
    strain: Mutex<Strain>,
    runtime: RuntimeMetrics,
    log_lines: DefaultDirectRateLimiter,
}

/// One request's place among its caller's.
pub(crate) struct Turn {
    _place: Arc<()>,
}

impl Throttle {
    pub(crate) fn new(limits: CallerLimits) -> Self {
        Self {
            limits,
            accounts: Mutex::default(),
            strain: Mutex::default(),
            runtime: Handle::current().metrics(),
            log_lines: RateLimiter::direct(LOG_LINES),
        }
    }

    pub(crate) fn admit(
        &self,
        caller: &SpiffeId,
        request: &Request,
        store_delay: Duration,
    ) -> Result<Turn, Error> {
        let backlog = Backlog { queued: self.runtime.global_queue_depth(), store_delay };
        let is_shed = !is_upkeep(request) && !self.strain.lock().admits(caller, backlog, Instant::now);
        let mut accounts = self.accounts.lock();
        let is_full = accounts.len() >= self.limits.max_callers && !accounts.contains_key(caller);
        if is_full && !make_room(&mut accounts) {
            drop(accounts);
            if self.log_lines.check().is_ok() {
                tracing::warn!(%caller, "a new caller is refused: `max_callers` others have requests open");
            }
            return Err(Error::new(ErrorKind::Unavailable, "too many callers have requests open; try again"));
        }
        let account =
            accounts.entry(caller.clone()).or_insert_with(|| Account::new(self.limits.quota_of(caller)));
        let outcome = match is_shed {
            true => Err(Error::new(
                ErrorKind::RateLimited,
                "the agent is overloaded, and this caller asks the most",
            )
            .with_retry_after(OVERLOAD_WAIT)),
            false => account.charge(request),
        };
        if let Err(reason) = &outcome
            && let Some(refused) = self.count_refusal(account)
        {
            drop(accounts);
            tracing::warn!(%caller, refused, %reason, "a caller is over its limit");
        }
        outcome
    }

    /// If a log line is due, the number of refusals that it stands for.
    fn count_refusal(&self, account: &mut Account) -> Option<u64> {
        account.unreported += 1;
        if account.reported_at.is_some_and(|at| at.elapsed() < QUIET) || self.log_lines.check().is_err() {
            return None;
        }
        account.reported_at = Some(Instant::now());
        Some(std::mem::take(&mut account.unreported))
    }
}

impl Turn {
    /// A stream keeps the place until it ends or is dropped.
    pub(crate) fn lasting_through(self, response: Response) -> Response {
        let Response::Stream(mut events) = response else { return response };
        Response::Stream(Box::pin(async_stream::try_stream! {
            let _turn = self;
            while let Some(event) = events.next().await {
                yield event?;
            }
        }))
    }
}

/// Forgets the half of the idle callers that was seen longest ago, so that the search is rare. One that keeps
/// being refused keeps being seen, and its debt stays.
fn make_room(accounts: &mut HashMap<SpiffeId, Account>) -> bool {
    let idle = accounts.values().filter(|account| account.is_idle());
    let mut seen: Vec<_> = idle.map(|account| account.seen_at).collect();
    let Some(last) = seen.len().checked_sub(1) else { return false };
    let cutoff = *seen.select_nth_unstable(last / 2).1;
    accounts.retain(|_, account| account.seen_at > cutoff || !account.is_idle());
    true
}
