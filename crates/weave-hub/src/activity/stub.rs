//! An agent's list of the runs that it has a [`Part`](super::part::Part) in, and which of them must make room.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;
use weave_authz::Direction;

use super::{
    CallRecord, CallState, fair,
    record::{Entry, believed},
    table,
    terms::{TermIndex, Terms},
};
use crate::{RecordLimits, record_limits::MAX_PART_BYTES};

const MAX_OPEN_CALLS: usize = 16;
/// Stands for the open calls past that number. Their ends go unnoticed, so the run counts as open while it is kept.
const OTHER_CALLS: &str = "";

/// A line in the list. The one touched last comes last.
#[derive(Serialize, Deserialize)]
pub(super) struct RunStub {
    pub(super) trace_id: String,
    pub(super) first_seen: Timestamp,
    pub(super) expires_at: Timestamp,
    /// A digest of the other end of its first call, who pays when room runs out. Absent until it has a call.
    pub(super) peer: Option<String>,
    /// When the first and the last of its calls began. Absent until it has a call, and in what 0.1.0 stored.
    #[serde(default)]
    pub(super) starts: Option<(Timestamp, Timestamp)>,
    /// Absent in what 0.1.0 stored.
    #[serde(default)]
    pub(super) terms: Option<TermIndex>,
    /// The calls that have not ended, by span.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    open: BTreeMap<String, Wait>,
    pub(super) entries: u64,
    /// No less than the part takes.
    bytes: usize,
}

/// Why a run is not over, from the weakest claim to room to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Wait {
    /// The agent made a call, and may never hear of its end.
    Call,
    Task,
    Approval,
}

impl Wait {
    pub(super) fn of(call: &CallRecord) -> Option<Self> {
        match (call.state, call.direction) {
            (state, _) if state.has_ended() => None,
            (CallState::AwaitingApproval, _) => Some(Self::Approval),
            (_, Direction::Inbound) => Some(Self::Task),
            _ => Some(Self::Call),
        }
    }
}

impl RunStub {
    pub(super) fn new(trace_id: &str, now: Timestamp) -> Self {
        Self {
            trace_id: trace_id.into(),
            first_seen: now,
            expires_at: now,
            peer: None,
            starts: None,
            terms: Some(TermIndex::default()),
            open: BTreeMap::new(),
            entries: 0,
            bytes: 0,
        }
    }

    pub(super) fn add(&mut self, entries: &[&Entry], now: Timestamp, limits: &RecordLimits) {
        let mut terms = Terms::default();
        for entry in entries {
            self.entries += 1;
            self.bytes = (self.bytes + entry.weight()).min(MAX_PART_BYTES);
            match entry {
                Entry::Call(call) => {
                    terms.add_call(call);
                    self.add_call(call, now);
                }
                Entry::Decision(decision) => terms.add_decision(decision),
                Entry::Log(_) => {}
            }
        }
        self.terms.iter_mut().for_each(|index| index.add(&terms));
        self.expires_at = now.after(limits.lifetime(self.has_open_task()));
    }

    pub(super) fn wait(&self) -> Option<Wait> {
        self.open.values().max().copied()
    }

    pub(super) fn has_open_task(&self) -> bool {
        self.wait() >= Some(Wait::Task)
    }

    fn add_call(&mut self, call: &CallRecord, now: Timestamp) {
        self.peer.get_or_insert_with(|| table::digest(call.peer())[..12].to_owned());
        let began = believed(call.started_at, now);
        let (first, last) = self.starts.unwrap_or((began, began));
        self.starts = Some((first.min(began), last.max(began)));

        self.open.remove(&call.span_id);
        if let Some(wait) = Wait::of(call) {
            let span = if self.open.len() < MAX_OPEN_CALLS { call.span_id.as_str() } else { OTHER_CALLS };
            let known = self.open.entry(span.into()).or_insert(wait);
            *known = wait.max(*known);
        }
    }
}

/// Removes the runs that do not fit, and returns them.
///
/// Open runs have a second room, so that ordinary traffic does not push them out. Those that do not fit there take
/// their chance with the ended ones.
pub(super) fn make_room(stubs: &mut Vec<RunStub>, limits: &RecordLimits) -> Vec<RunStub> {
    let whole = (limits.max_runs, limits.max_bytes);
    let (mut left, mut spared) = (whole, HashSet::new());
    for wait in [Wait::Approval, Wait::Task, Wait::Call] {
        if left.0 == 0 {
            break;
        }
        let mut open: Vec<_> = stubs.iter().filter(|stub| stub.wait() == Some(wait)).collect();
        evict(&mut open, left);
        left = (left.0 - open.len(), left.1 - open.iter().map(|stub| stub.bytes).sum::<usize>());
        spared.extend(open.iter().map(|stub| &stub.trace_id));
    }
    let mut others = stubs.iter().filter(|stub| !spared.contains(&stub.trace_id)).collect();
    let evicted: HashSet<_> = evict(&mut others, whole).iter().map(|stub| stub.trace_id.clone()).collect();
    stubs.extract_if(.., |stub| evicted.contains(&stub.trace_id)).collect()
}

fn evict<'a>(stubs: &mut Vec<&'a RunStub>, room: (usize, usize)) -> Vec<&'a RunStub> {
    fair::evict(stubs, room, |&stub| stub.peer.as_deref(), |stub| stub.bytes)
}
