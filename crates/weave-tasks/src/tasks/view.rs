//! A task as a caller sees it, made of only the entries that the answer needs.

use std::ops::Range;

use weave_a2a::{Error, Task};

use super::{ENTRIES_PER_READ, Tasks};
use crate::log::{
    Head,
    entry::{Entry, Record},
    index::joined,
};

/// A search from the end of a log begins with this many entries, and doubles.
const FIRST_LOOK: u64 = 8;

/// What an answer holds beside the task's status and metadata.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    /// How many of the latest messages; `None` for all.
    pub(crate) history_length: Option<i32>,
    pub(crate) has_artifacts: bool,
}

impl Wanted {
    pub(crate) fn with_history(history_length: Option<i32>) -> Self {
        Self { history_length, has_artifacts: true }
    }
}

impl Tasks {
    /// The task as `head` describes it.
    pub(crate) async fn task(&self, head: &Head, wanted: Wanted) -> Result<Task, Error> {
        let places = self.places(head, wanted).await?;
        let mut task = head.blank_task();
        for range in places {
            let fold = |_, entry: Entry| {
                if wanted.has_artifacts || !matches!(entry.record, Record::Artifact { .. }) {
                    task.extend(entry.into_update(head));
                }
            };
            self.read_each(head, range, fold).await?;
        }
        Ok(task.with_history_length(wanted.history_length))
    }

    /// The place of the `nth` last entry that fits, counted from 1. Only entries of the history may fit.
    pub(crate) async fn nth_last_message(
        &self,
        head: &Head,
        mut nth: usize,
        fits: fn(&Record) -> bool,
    ) -> Result<Option<u64>, Error> {
        let mut ranges = Vec::from_iter(head.index.iter().flat_map(|index| index.history.ranges()));
        ranges.insert(0, unindexed(head));
        let mut step = FIRST_LOOK;
        for Range { start, mut end } in ranges.into_iter().rev() {
            while start < end {
                let (from, mut found) = (end.saturating_sub(step).max(start), Vec::new());
                let note = |place, entry: Entry| found.extend(fits(&entry.record).then_some(place));
                self.read_each(head, from..end, note).await?;
                match found.len().checked_sub(nth) {
                    Some(at) => return Ok(found.get(at).copied()),
                    None => (nth, end, step) = (nth - found.len(), from, step.saturating_mul(2)),
                }
            }
        }
        Ok(None)
    }

    async fn places(&self, head: &Head, wanted: Wanted) -> Result<Vec<Range<u64>>, Error> {
        let mut places = vec![unindexed(head)];
        let Some(index) = &head.index else { return Ok(places) };
        let history_from = match wanted.history_length.map(usize::try_from) {
            None => 0,
            Some(Ok(0) | Err(_)) => head.length,
            Some(Ok(length)) => self.nth_last_message(head, length, Record::is_history).await?.unwrap_or(0),
        };
        places.extend(index.history.ranges().map(|range| range.start.max(history_from)..range.end));
        places.extend(index.artifacts.ranges().filter(|_| wanted.has_artifacts));
        places.extend(index.metadata.ranges().chain(index.status.map(|place| place..place + 1)));
        Ok(joined(places))
    }

    async fn read_each(
        &self,
        head: &Head,
        mut places: Range<u64>,
        mut take: impl FnMut(u64, Entry),
    ) -> Result<(), Error> {
        while !places.is_empty() {
            let limit = places.clone().take(ENTRIES_PER_READ).count();
            let entries = self.log.read(&head.owner, &head.id, places.start, limit).await?;
            let entries = entries.filter(|entries| !entries.is_empty()).ok_or_else(Error::task_not_found)?;
            for (bytes, place) in entries.iter().zip(&mut places) {
                take(place, Entry::decode(bytes)?);
            }
        }
        Ok(())
    }
}

fn unindexed(head: &Head) -> Range<u64> {
    0..head.index.as_ref().map_or(head.length, |index| index.from)
}
