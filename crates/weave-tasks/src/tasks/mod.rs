//! Reading and writing tasks through the log.

mod quota;
mod view;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weave_a2a::{Error, ErrorKind, Task, TaskId, TaskState};

use self::quota::Usage;
pub(crate) use self::view::Wanted;
use crate::{
    Limits, StoreError, TaskLog,
    backlog::Backlog,
    condition::Condition,
    log::entry::Entry,
    log::{Head, Write, Written},
    signals::{Listener, Signals},
};

const ENTRIES_PER_READ: usize = 128;
/// A larger write is not kept in memory for its readers.
const MAX_ANNOUNCED_BYTES: usize = 4 << 10;

/// Hears of each new state of a task, after it is saved and before it is published.
pub trait StateWatcher: Send + Sync + 'static {
    /// `before` is `None` for a new task, which may have ended already. This must not block.
    fn saved(&self, task: &Head, before: Option<TaskState>);
}

/// What the engine and its runs share.
pub(crate) struct Tasks {
    pub(crate) log: Arc<dyn TaskLog>,
    pub(crate) limits: Limits,
    pub(crate) signals: Signals,
    /// Cancelled once the engine takes no new work.
    pub(crate) draining: CancellationToken,
    /// Cancelled when the time to drain is up.
    pub(crate) halted: CancellationToken,
    /// Everything that must finish although its request is dropped.
    pub(crate) work: TaskTracker,
    pub(crate) condition: Mutex<Condition>,
    /// Set by a write or a renewal that fails, until a write succeeds.
    pub(crate) is_store_failing: AtomicBool,
    /// The latest write whose answer was lost.
    pub(crate) doubted: watch::Sender<Option<Head>>,
    pub(crate) backlog: Backlog,
    pub(crate) usage: Usage,
    pub(crate) watcher: Option<Arc<dyn StateWatcher>>,
}

/// A place in one task's log.
pub(crate) struct Cursor {
    tasks: Arc<Tasks>,
    /// As of when the cursor was made.
    pub(crate) head: Head,
    /// How many entries lie behind it.
    pub(crate) position: u64,
    fetched: VecDeque<Bytes>,
    listener: Option<Listener>,
    /// Whether nothing lay beyond `fetched` when the listener last heard of the task.
    is_at_end: bool,
}

impl Tasks {
    pub(crate) async fn head(&self, owner: &str, task: &TaskId) -> Result<Head, Error> {
        self.log.head(owner, task).await?.ok_or_else(Error::task_not_found)
    }

    /// Saves, then publishes. Gives the new head, or `None` on a conflict.
    pub(crate) async fn commit(&self, write: Write) -> Result<Option<Head>, StoreError> {
        let (head, before) = (write.head.clone(), write.before);
        let bytes = write.entries.iter().map(Bytes::len).sum();
        // Whoever waits on a new task has its first write already.
        let has_readers = before.is_some();
        let tail =
            if has_readers && bytes <= MAX_ANNOUNCED_BYTES { write.entries.clone() } else { Vec::new() };
        let _waiting = self.backlog.add(bytes);
        let written = self.log.write(write).await.inspect_err(|error| {
            if let StoreError::Unavailable(_) = error {
                self.condition.lock().note_failed_write(error);
                self.signals.invalidate(&head.id);
                self.doubted.send_replace(Some(head.clone()));
            }
        });
        self.is_store_failing.store(written.is_err(), Relaxed);
        if written? == Written::Conflict {
            return Ok(None);
        }
        self.usage.add(&head.owner, bytes);
        self.tell_watcher(&head, before);
        if head.state.is_terminal() && before.is_some_and(|state| !state.is_terminal()) {
            for call in head.canceled_calls() {
                let (task_id, callee_task) = (head.id.as_str(), call.task.as_str());
                tracing::warn!(
                    task_id,
                    callee = call.agent,
                    capability = call.action,
                    callee_task,
                    "the task's end cancels an open call; detach a call that is to outlive its task"
                );
            }
        }
        if has_readers {
            self.signals.announce(&head, tail);
        }
        Ok(Some(head))
    }

    pub(crate) fn tell_watcher(&self, saved: &Head, before: Option<TaskState>) {
        if let Some(watcher) = self.watcher.as_ref().filter(|_| before != Some(saved.state)) {
            watcher.saved(saved, before);
        }
    }

    pub(crate) fn cursor(self: &Arc<Self>, head: Head, position: u64) -> Cursor {
        Cursor {
            tasks: self.clone(),
            head,
            position,
            fetched: VecDeque::new(),
            listener: None,
            is_at_end: false,
        }
    }

    /// A cursor at the end of a task that `head` is about to create, and so will hear of every later write.
    pub(crate) fn cursor_after(self: &Arc<Self>, head: Head) -> Cursor {
        let (listener, position) = (Some(self.signals.listen(&head.id)), head.length);
        Cursor { listener, is_at_end: true, ..self.cursor(head, position) }
    }
}

impl Cursor {
    /// The task as its first `length` entries leave it, and the number of its latest event.
    pub(crate) async fn snapshot(&mut self, length: u64) -> Result<(Task, u64), Error> {
        let (mut task, mut sequence) = (self.head.blank_task(), 0);
        while self.position < length {
            let entry = self.next().await?;
            sequence = entry.sequence;
            task.extend(entry.into_update(&self.head));
        }
        Ok((task, sequence))
    }

    /// Like [`next`](Self::next), for a caller whose request has been acted on and who should come back.
    pub(crate) async fn follow(&mut self) -> Result<Entry, Error> {
        self.next().await.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => {
                Error::new(ErrorKind::ConnectionLost, error.message()).with_source(error)
            }
            _ => error,
        })
    }

    /// The next entry, waiting for it to be written if need be.
    pub(crate) async fn next(&mut self) -> Result<Entry, Error> {
        loop {
            if let Some(bytes) = self.fetched.pop_front() {
                self.position += 1;
                return Ok(Entry::decode(&bytes)?);
            }
            let Self { tasks, head, .. } = self;
            let listener = self.listener.get_or_insert_with(|| tasks.signals.listen(&head.id));
            if self.is_at_end {
                let head = listener.changed().await;
                // If the only news is a write of this process's that follows on, the store has nothing more.
                self.fetched = head
                    .as_ref()
                    .and_then(|_| listener.entries_from(self.position))
                    .unwrap_or_default()
                    .into();
                self.is_at_end =
                    head.is_some_and(|head| head.length <= self.position) || !self.fetched.is_empty();
                continue;
            }
            if let Some(entries) = listener.entries_from(self.position) {
                self.fetched = entries.into();
                continue;
            }
            let entries = tasks.log.read(&head.owner, &head.id, self.position, ENTRIES_PER_READ).await?;
            self.fetched = entries.ok_or_else(Error::task_not_found)?.into();
            self.is_at_end = self.fetched.is_empty();
        }
    }
}
