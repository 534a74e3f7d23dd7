//! Group commit: the records of calls that are served together share one write.
//!
//! A call still waits until its own record is out. A write that would block for more than a moment gets a thread of
//! its own, unless it goes to a sink, which must be quick.

use std::{
    mem,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    task::{spawn_blocking, yield_now},
};

use super::{Shared, link::MAX_LINE_BYTES, writer::Writer};

/// How long a write by another thread usually takes at most.
pub(super) const BRIEF_WAIT: Duration = Duration::from_micros(200);
/// Notes past this many, while the writer is held up, are only counted.
const MAX_QUEUED_NOTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Queue {
    next: Mutex<Group>,
    /// Lets one waiter at a time take a thread for a write that blocks.
    blocking_turn: tokio::sync::Mutex<()>,
}

/// The records that the next write takes, in order.
#[derive(Default)]
pub(super) struct Group {
    pub(super) records: Vec<Queued>,
    pub(super) lost_notes: u64,
    outcome: Outcome,
    /// Whether someone will see to it that the group is written.
    is_scheduled: bool,
}

pub(super) struct Queued {
    pub(super) json: Vec<u8>,
    /// Whether it tells of the past, and so is kept for later if it cannot be written.
    pub(super) is_note: bool,
}

type Outcome = Arc<OnceLock<Result<(), String>>>;

/// Has the group written in the background if the call that was waiting for it is dropped.
struct Waiter<'a>(&'a Arc<Shared>, Outcome);

impl Shared {
    /// Succeeds only once the record is out.
    pub(super) async fn write(self: &Arc<Self>, json: Vec<u8>) -> Result<(), String> {
        let waiter = Waiter(self, self.enqueue_awaited(json)?);
        self.commit(&waiter.1).await;
        result_of(&waiter.1)
    }

    /// Like [`write`](Self::write), on this thread.
    pub(super) fn write_blocking(&self, json: Vec<u8>) -> Result<(), String> {
        let outcome = self.enqueue_awaited(json)?;
        self.flush();
        result_of(&outcome)
    }

    fn enqueue_awaited(&self, json: Vec<u8>) -> Result<Outcome, String> {
        // It would fail its whole group.
        if json.len() > MAX_LINE_BYTES - 1024 {
            return Err(format!("cannot write the audit log: the record is over {MAX_LINE_BYTES} bytes"));
        }
        Ok(self.enqueue(Queued { json, is_note: false }).0)
    }

    /// The record is written with the next group, which is not long in coming.
    pub(super) fn write_soon(self: &Arc<Self>, json: serde_json::Result<Vec<u8>>) {
        let json = json.ok().filter(|json| json.len() < MAX_LINE_BYTES / 2);
        let (outcome, was_scheduled) = self.enqueue(Queued { json: json.unwrap_or_default(), is_note: true });
        if !was_scheduled {
            self.commit_in_background(outcome);
        }
    }

    /// Writes what is queued. This blocks.
    pub(super) fn flush(&self) {
        self.write_next(&mut self.writer.lock());
    }

    /// Gives the outcome of the record's group, and whether that was scheduled before.
    pub(super) fn enqueue(&self, record: Queued) -> (Outcome, bool) {
        let mut group = self.queue.next.lock();
        match record.is_note && (record.json.is_empty() || group.records.len() >= MAX_QUEUED_NOTES) {
            true => group.lost_notes += 1,
            false => group.records.push(record),
        }
        (group.outcome.clone(), mem::replace(&mut group.is_scheduled, true))
    }

    async fn commit(self: &Arc<Self>, outcome: &Outcome) {
        if self.is_sink {
            return self.flush();
        }
        // The other calls that are ready on this thread add their records meanwhile.
        yield_now().await;
        if outcome.get().is_some() || self.try_flush(outcome) {
            return;
        }
        let _turn = self.queue.blocking_turn.lock().await;
        if outcome.get().is_none() {
            let shared = self.clone();
            spawn_blocking(move || shared.flush()).await.ok();
        }
    }

    fn commit_in_background(self: &Arc<Self>, outcome: Outcome) {
        let Some(runtime) = Handle::try_current().ok().filter(|_| !self.is_sink) else { return self.flush() };
        // A log that is dropped first writes what is queued itself.
        let log = Arc::downgrade(self);
        runtime.spawn(async move {
            if let Some(log) = log.upgrade() {
                log.commit(&outcome).await;
            }
        });
    }

    /// False if writing now could block.
    fn try_flush(&self, outcome: &Outcome) -> bool {
        let Some(mut writer) = self.writer.try_lock_for(BRIEF_WAIT) else { return false };
        if outcome.get().is_none() && writer.get_ready() {
            self.write_next(&mut writer);
        }
        outcome.get().is_some()
    }

    fn write_next(&self, writer: &mut Writer) {
        let group = mem::take(&mut *self.queue.next.lock());
        if group.is_scheduled {
            group.outcome.clone().set(writer.write_group(group)).ok();
        }
    }
}

fn result_of(outcome: &Outcome) -> Result<(), String> {
    outcome
        .get()
        .cloned()
        .unwrap_or_else(|| Err("cannot write the audit log: the runtime is stopping".into()))
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.1.get().is_none() {
            self.0.commit_in_background(self.1.clone());
        }
    }
}
