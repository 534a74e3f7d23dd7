//! What is yet to be sent, with a lane for each peer so that one peer's flood costs only its own records.

use std::collections::{HashMap, VecDeque};

use weave_authz::Direction;
use weave_id::SpiffeId;

use crate::activity::{
    Counts,
    batch::{self, Batch, Tally},
    record::Entry,
};

const MAX_BYTES: usize = 2 << 20;
/// Further peers share the lane of the log lines.
const MAX_LANES: usize = 256;
const MAX_TALLIES: usize = 1024;
/// How far back to look for an earlier record of the same call.
const LOOK_BACK: usize = 64;

#[derive(Default)]
pub(super) struct Outbox {
    lanes: HashMap<Option<SpiffeId>, Lane>,
    bytes: usize,
    tallies: HashMap<(Direction, SpiffeId), Counts>,
    dropped: u64,
    /// How many of the dropped have gone into a batch's count.
    confessed: u64,
    /// How often a task has begun to wait for approval.
    pub(super) approvals_asked: u64,
}

#[derive(Default)]
struct Lane {
    entries: VecDeque<(Entry, usize)>,
    bytes: usize,
}

impl Outbox {
    pub(super) fn push(&mut self, entry: Entry) {
        let (peer, mut weight) = (entry.peer().cloned(), entry.weight());
        let has_lane = self.lanes.len() < MAX_LANES || self.lanes.contains_key(&peer);
        let lane = self.lanes.entry(peer.filter(|_| has_lane)).or_default();
        let earlier = lane.entries.iter_mut().rev().take(LOOK_BACK).find_map(|(earlier, weight)| {
            match (earlier, &entry) {
                (Entry::Call(earlier), Entry::Call(newer)) if earlier.span_id == newer.span_id => {
                    Some((earlier, weight, newer))
                }
                _ => None,
            }
        });
        let freed = match earlier {
            Some((earlier, earlier_weight, newer)) => {
                earlier.update(newer);
                weight = earlier.weight();
                std::mem::replace(earlier_weight, weight)
            }
            None => {
                lane.entries.push_back((entry, weight));
                0
            }
        };
        lane.bytes = lane.bytes + weight - freed;
        self.bytes = self.bytes + weight - freed;
        while self.bytes > MAX_BYTES {
            let Some((_, freed)) = self.lanes.values_mut().max_by_key(|lane| lane.bytes).and_then(Lane::pop)
            else {
                break;
            };
            self.bytes -= freed;
            self.dropped += 1;
        }
    }

    pub(super) fn count(&mut self, direction: Direction, peer: &SpiffeId, counts: Counts) {
        let key = (direction, peer.clone());
        if self.tallies.len() < MAX_TALLIES || self.tallies.contains_key(&key) {
            self.tallies.entry(key).or_default().add(counts);
        } else {
            self.dropped += 1;
        }
    }

    /// As much as one batch holds, from each lane in turn.
    pub(super) fn take(&mut self) -> Batch {
        let (mut entries, mut room) = (Vec::new(), batch::MAX_BYTES);
        loop {
            let before = entries.len();
            for lane in self.lanes.values_mut() {
                let fits = lane.entries.front().is_some_and(|(_, weight)| *weight <= room);
                if fits
                    && entries.len() < batch::MAX_ENTRIES
                    && let Some((entry, weight)) = lane.pop()
                {
                    (room, self.bytes) = (room - weight, self.bytes - weight);
                    entries.push(entry);
                }
            }
            if entries.len() == before {
                break;
            }
        }
        self.lanes.retain(|_, lane| !lane.entries.is_empty());
        let tallies = (self.tallies.extract_if(|_, _| true).take(batch::MAX_TALLIES))
            .map(|((direction, peer), counts)| Tally { direction, peer, counts })
            .collect();
        let dropped = self.dropped - std::mem::replace(&mut self.confessed, self.dropped);
        Batch { entries, tallies, dropped, ..Batch::default() }
    }

    /// Counts a batch that the hub will never take.
    pub(super) fn give_up(&mut self, batch: &Batch) {
        self.dropped += batch.entries.len() as u64;
        self.confessed -= batch.dropped;
    }

    pub(super) fn len(&self) -> usize {
        self.lanes.values().map(|lane| lane.entries.len()).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0 && self.tallies.is_empty()
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped
    }
}

impl Lane {
    fn pop(&mut self) -> Option<(Entry, usize)> {
        let (entry, weight) = self.entries.pop_front()?;
        self.bytes -= weight;
        // Or each lane in turn could keep the room that it had when it was the only one.
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to(self.entries.len() * 2);
        }
        Some((entry, weight))
    }
}
