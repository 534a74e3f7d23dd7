//! Where in a long log the entries lie that a reader may want, so that it need not read them all.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A log gets an index once it has this many entries. Until then one read fetches them all.
pub(super) const SHORT_LOG: u64 = 16;
const MAX_SPANS: usize = 8;
/// Reading this many entries that are not wanted costs about as much as one more read.
const SMALL_GAP: u64 = 8;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Index {
    /// It says nothing of the entries before this place.
    pub(crate) from: u64,
    /// The place of the latest status.
    pub(crate) status: Option<u64>,
    /// The caller's messages, and the statuses that have a message.
    pub(crate) history: Spans,
    pub(crate) artifacts: Spans,
    /// The statuses that have metadata.
    pub(crate) metadata: Spans,
}

/// A few rising ranges of places, which hold every entry of one kind and perhaps others.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Spans(Vec<(u64, u64)>);

impl Spans {
    /// `place` must lie after all that were added.
    pub(super) fn add(&mut self, place: u64) {
        let spans = &mut self.0;
        spans.push((place, place + 1));
        let gaps = spans.windows(2).enumerate().map(|(at, pair)| (pair[1].0 - pair[0].1, at));
        if let Some((_, at)) = gaps.min().filter(|(gap, _)| *gap <= SMALL_GAP || spans.len() > MAX_SPANS) {
            spans[at].1 = spans.remove(at + 1).1;
        }
    }

    pub(crate) fn ranges(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.0.iter().map(|&(start, end)| start..end)
    }
}

/// The same places, in rising ranges that neither overlap nor lie close together.
pub(crate) fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let is_near = later.start <= earlier.end + SMALL_GAP;
        if is_near {
            earlier.end = earlier.end.max(later.end);
        }
        is_near
    });
    ranges
}
