//! Decisions that are counted in an `AUTH_SUMMARY`, since a record for each would fill the log.

mod quota;
mod routine;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use weave_id::SpiffeId;

use self::{quota::Quotas, routine::Routine};
use super::{AuditCause, AuditLog, Record, Shared, event, group::Queued};
use crate::{AuditLevel, Direction, PolicyInput, Refusal, RefusalKind, Verdict};

const EVENT_TYPE: &str = "AUTH_SUMMARY";
const ENTRIES_PER_RECORD: usize = 50;

#[derive(Default)]
pub(super) struct Summaries {
    quotas: Mutex<Quotas>,
    routine: Mutex<Routine>,
    /// Spares an allowed call the lock on the quotas.
    has_holds: AtomicBool,
}

/// What became of a decision.
pub(crate) enum Entered {
    Recorded,
    /// It is counted, and stands as it is.
    Counted,
    /// It is counted, and its caller is told to wait.
    OverQuota(Refusal),
}

/// What the decisions of one entry have in common. A member that is null may differ among them.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Kind {
    direction: Direction,
    caller_id: Option<SpiffeId>,
    callee_id: Option<SpiffeId>,
    operation: Option<String>,
    action: Option<String>,
    decision: &'static str,
    outcome: &'static str,
    policy_revision: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    listing: bool,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    kind: Kind,
    #[serde(flatten)]
    count: Count,
}

#[derive(Clone, Copy, Serialize)]
struct Count {
    count: u64,
    first: Timestamp,
    last: Timestamp,
}

impl AuditLog {
    /// Records a decision, or counts it towards a summary. Either fails while the log cannot be written.
    pub(crate) async fn enter(
        &self,
        input: &PolicyInput,
        record: Record<'_>,
        refusal: Option<&Refusal>,
    ) -> Result<Entered, Refusal> {
        let Some(shared) = &self.0 else { return Ok(Entered::Recorded) };
        let Summaries { quotas, routine, has_holds } = &shared.summaries;
        let kind = |record: Record<'_>| Kind::of(input, record);
        let is_writable = || shared.catch_up().is_ok();
        match (routine::full_records(input, refusal.is_none()), refusal) {
            (Some(full_records), _) if is_writable() && routine.lock().count(kind(record), full_records) => {
                return Ok(Entered::Counted);
            }
            (None, Some(refusal)) if input.has_refusal_quota() && is_writable() => {
                let wait = quotas.lock().charge(input, refusal.is_transient(), kind(record));
                return match wait {
                    // It already asks for another try, and must stay known as one that decides nothing.
                    Some(_) if refusal.is_transient() => Ok(Entered::Counted),
                    Some(wait) => Ok(Entered::OverQuota(refusal.clone().over_quota(wait))),
                    None => {
                        let bytes = self.write(record).await?;
                        quotas.lock().charge_for_size(input, refusal.is_transient(), bytes);
                        Ok(Entered::Recorded)
                    }
                };
            }
            (None, None) if has_holds.load(Relaxed) && input.has_refusal_quota() => {
                let mut quotas = quotas.lock();
                if let Some(wait) = quotas.hold_on(input) {
                    let (decision_id, verdict) =
                        (record.decision_id().to_owned(), Box::new(Verdict::denied()));
                    let refusal = Refusal::new(decision_id, RefusalKind::Denied, verdict).over_quota(wait);
                    quotas.count(input, false, Kind { decision: "deny", outcome: "held", ..kind(record) });
                    return Ok(Entered::OverQuota(refusal));
                }
            }
            _ => {}
        }
        self.write(record).await.map(|_| Entered::Recorded)
    }

    /// For a request that was allowed as `allowed`, and then got a refusal past its caller's quota. Its first
    /// record was written in vain, so the caller's requests of that operation and action are refused for a while.
    pub fn hold_back(&self, allowed: &PolicyInput) {
        let Some(Shared { summaries, .. }) = self.0.as_deref() else { return };
        let mut quotas = summaries.quotas.lock();
        quotas.hold(allowed);
        summaries.has_holds.store(true, Relaxed);
    }
}

impl Shared {
    /// Writes what is queued and the summaries that are due, or with `all` those that are not due yet too.
    pub(super) fn summarize(&self, all: bool) {
        let Summaries { quotas, routine, has_holds } = &self.summaries;
        let refused = {
            let mut quotas = quotas.lock();
            has_holds.store(quotas.has_holds(), Relaxed);
            quotas.take(all)
        };
        let routine = routine.lock().take(all);
        for (cause, level, entries) in
            [("quota", AuditLevel::Warning, refused), ("routine", AuditLevel::Info, routine)]
        {
            for decisions in entries.chunks(ENTRIES_PER_RECORD) {
                let details = serde_json::json!({"cause": cause, "decisions": decisions});
                let record =
                    event::encode(EVENT_TYPE, level, self.agent_id.get(), &AuditCause::default(), &details);
                self.enqueue(Queued { json: record.unwrap_or_default(), is_note: true });
            }
        }
        self.flush();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.writer.lock().is_removed() {
            self.summarize(true);
        }
    }
}

impl Kind {
    fn of(input: &PolicyInput, record: Record<'_>) -> Self {
        Self {
            direction: input.direction(),
            caller_id: Some(input.caller().clone()),
            callee_id: Some(input.callee().clone()),
            operation: Some(input.operation().to_owned()),
            action: Some(input.action().to_owned()),
            decision: record.decision,
            outcome: record.outcome,
            policy_revision: record.policy_revision.map(str::to_owned),
            listing: input.is_for_listing(),
        }
    }
}

impl Count {
    /// `earlier`, and one more now.
    fn after(earlier: Option<Self>) -> Self {
        let last = Timestamp::now();
        let (count, first) = earlier.map_or((0, last), |earlier| (earlier.count, earlier.first));
        Self { count: count + 1, first, last }
    }
}

/// Tells when the next summary is due.
struct Period(Instant);

impl Default for Period {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Period {
    /// Begins the next, if this one has lasted `length`.
    fn end_after(&mut self, length: Duration) -> bool {
        let is_over = self.0.elapsed() >= length;
        if is_over {
            *self = Self::default();
        }
        is_over
    }
}
