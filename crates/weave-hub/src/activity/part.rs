//! One agent's share of one run.

use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;
use weave_id::SpiffeId;

use super::{batch::BatchId, record::Entry, stub::Wait};
use crate::record_limits::MAX_PART_BYTES;

#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    pub(super) agent: SpiffeId,
    /// By the hub's clock, which no agent can set.
    pub(super) first_seen: Timestamp,
    pub(super) entries: Vec<Entry>,
    pub(super) truncated: bool,
    last_batch: Option<BatchId>,
}

impl Part {
    pub(super) fn new(agent: SpiffeId) -> Self {
        Self { agent, first_seen: Timestamp::now(), entries: Vec::new(), truncated: false, last_batch: None }
    }

    pub(super) fn add(&mut self, batch: BatchId, entries: &[&Entry]) {
        if self.last_batch.replace(batch) == Some(batch) {
            return;
        }
        for &entry in entries {
            match (self.entries.iter_mut().find(|known| is_same(known, entry)), entry) {
                (Some(Entry::Call(known)), Entry::Call(newer)) => known.update(newer),
                (Some(known), _) => *known = entry.clone(),
                (None, _) => self.entries.push(entry.clone()),
            }
        }
        self.fit(MAX_PART_BYTES);
    }

    pub(super) fn has_open_task(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| matches!(entry, Entry::Call(call) if Wait::of(call) >= Some(Wait::Task)))
    }

    /// Gives up the oldest log lines, then permits, then the newest refusals, answers and calls: so the tree keeps its
    /// top, and nobody who joins the run later can push out what happened before.
    pub(super) fn fit(&mut self, max_bytes: usize) {
        let mut excess = self.entries.iter().map(Entry::weight).sum::<usize>().saturating_sub(max_bytes);
        if excess == 0 {
            return;
        }
        self.truncated = true;
        let mut shed = |entries: &mut Vec<Entry>, is_spare: fn(&Entry) -> bool| {
            entries.retain(|entry| {
                let goes = excess > 0 && is_spare(entry);
                if goes {
                    excess = excess.saturating_sub(entry.weight());
                }
                !goes
            });
        };
        shed(&mut self.entries, |entry| matches!(entry, Entry::Log(_)));
        shed(
            &mut self.entries,
            |entry| matches!(entry, Entry::Decision(one) if !one.is_refusal() && one.answer.is_none()),
        );
        self.entries.reverse();
        shed(&mut self.entries, |_| true);
        self.entries.reverse();
    }
}

fn is_same(one: &Entry, other: &Entry) -> bool {
    match (one, other) {
        (Entry::Call(one), Entry::Call(other)) => one.span_id == other.span_id,
        (Entry::Decision(one), Entry::Decision(other)) => one.decision_id == other.decision_id,
        _ => false,
    }
}
