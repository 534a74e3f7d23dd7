//! Chunks that come fast share a commit.
//!
//! Such a chunk is queued, and its executor goes on. Nobody sees it before it is saved, and every other write of the
//! run waits for the queue, so the log keeps the executor's order.

use std::{mem, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::{Abort, Run, RunError};
use crate::{
    Outcome,
    log::{
        GROUP_LENGTH,
        entry::{Entry, Record, json_size},
    },
};

/// A chunk comes fast if it follows the one before within this time.
const FAST: Duration = Duration::from_millis(1);
/// An executor that never waits must not hold its chunks back for longer.
const MAX_AGE: Duration = Duration::from_millis(5);
const MAX_QUEUED_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct ChunkQueue {
    entries: Vec<Entry>,
    bytes: usize,
    /// When the first of `entries` came.
    since: Option<Instant>,
    /// When the executor last went on after a chunk.
    latest: Option<Instant>,
    /// The size of the task after its latest saved chunk.
    task_bytes: u64,
    /// How many chunks were ever queued, and how many of those are saved or given up.
    queued: u64,
    settled: u64,
    /// The task's outcome once a queued chunk could not be saved.
    failure: Option<Outcome>,
}

impl Run {
    /// Returns once the chunk is saved or queued. An artifact's last chunk is never queued.
    pub(super) async fn write_chunk(&self, chunk: Entry) -> Result<(), RunError> {
        let is_last = matches!(chunk.record, Record::Artifact { last_chunk: true, .. });
        // A write to memory costs no more than the queue.
        let may_queue = !is_last && self.0.leased.tasks.log.is_persistent();
        let queue = may_queue.then(|| self.0.chunks.get_or_init(watch::Sender::default));
        let mut chunk = Some(chunk);
        if let Some(queue) = queue {
            self.try_to_queue(queue, &mut chunk);
        }
        let Some(chunk) = chunk else { return Ok(()) };
        let head = self.write(|head| Ok(head.appending([chunk.clone()])?)).await?;
        if let Some(queue) = queue {
            queue.send_modify(|queue| (queue.latest, queue.task_bytes) = (Some(Instant::now()), head.bytes));
        }
        Ok(())
    }

    /// Waits for the chunks that are queued now. Gives the task's outcome if one could not be saved.
    pub(crate) async fn chunks_saved(&self) -> Option<Outcome> {
        let queue = self.0.chunks.get()?;
        let queued = queue.borrow().queued;
        queue.subscribe().wait_for(|queue| queue.settled >= queued).await.ok()?.failure.clone()
    }

    /// Takes `chunk` if it may be queued.
    fn try_to_queue(&self, queue: &watch::Sender<ChunkQueue>, chunk: &mut Option<Entry>) {
        let (now, mut was_idle) = (Instant::now(), false);
        // Near its limit a task is told of each chunk that does not fit.
        let max_task_bytes =
            self.0.leased.tasks.limits.max_task_bytes.saturating_sub(4 * MAX_QUEUED_BYTES as u64);
        queue.send_if_modified(|queue| {
            let takes_more = queue.latest.is_some_and(|latest| now - latest < FAST)
                && queue.since.is_none_or(|since| now - since < MAX_AGE)
                && queue.entries.len() < GROUP_LENGTH
                && queue.task_bytes < max_task_bytes
                && !self.0.is_over.load(Relaxed);
            let bytes = takes_more.then(|| queue.bytes + json_size(chunk));
            if let Some(bytes) = bytes.filter(|bytes| *bytes <= MAX_QUEUED_BYTES) {
                queue.entries.extend(chunk.take());
                (queue.bytes, queue.since, queue.latest) = (bytes, queue.since.or(Some(now)), Some(now));
                was_idle = queue.queued == queue.settled;
                queue.queued += 1;
            }
            false
        });
        if was_idle {
            // A task of its own, since a write that is dropped halfway may or may not be saved.
            self.shielded(self.clone().save_queued(queue.clone()));
        }
    }

    async fn save_queued(self, queue: watch::Sender<ChunkQueue>) {
        let mut has_more = true;
        while has_more {
            let mut entries = Vec::new();
            queue.send_if_modified(|queue| {
                (entries, queue.bytes, queue.since) = (mem::take(&mut queue.entries), 0, None);
                false
            });
            let saved = self.write_now(|head| Ok(head.appending(entries.iter().cloned())?)).await;
            // The executor takes these chunks for sent, so nothing of its may follow the gap.
            let failure = saved.as_ref().err().map(|error| self.give_up(error));
            queue.send_modify(|queue| {
                queue.task_bytes = saved.map_or(queue.task_bytes, |head| head.bytes);
                queue.failure = queue.failure.take().or(failure);
                queue.settled += entries.len() as u64;
                has_more = queue.settled < queue.queued;
            });
        }
    }

    fn give_up(&self, error: &RunError) -> Outcome {
        let failure = Outcome::failed(error.to_string());
        self.0.is_over.store(true, Relaxed);
        self.0.activity.send_modify(|activity| activity.abort(Abort::Ended(failure.clone())));
        failure
    }
}
