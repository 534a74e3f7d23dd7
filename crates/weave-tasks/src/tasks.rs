//! Reading and writing tasks through the log.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use tokio_util::sync::CancellationToken;
use weave_a2a::{Error, Task, TaskId};

use crate::{
    Limits, StoreError, TaskLog,
    log::{Head, Write, Written},
    record::Entry,
    signals::{Listener, Signals},
};

const ENTRIES_PER_READ: usize = 128;

/// What the engine and its runs share.
pub(crate) struct Tasks {
    pub(crate) log: Arc<dyn TaskLog>,
    pub(crate) limits: Limits,
    pub(crate) signals: Signals,
    /// Cancelled once the engine takes no new work.
    pub(crate) draining: CancellationToken,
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
}

impl Tasks {
    pub(crate) async fn head(&self, owner: &str, task: &TaskId) -> Result<Head, Error> {
        self.log.head(owner, task).await?.ok_or_else(Error::task_not_found)
    }

    /// Saves, then publishes. Gives the new head, or `None` on a conflict.
    pub(crate) async fn commit(&self, write: Write) -> Result<Option<Head>, StoreError> {
        let head = write.head.clone();
        if self.log.write(write).await? == Written::Conflict {
            return Ok(None);
        }
        self.signals.announce(&head.id, head.state.is_terminal());
        Ok(Some(head))
    }

    /// Changes a task's head and adds no entry.
    pub(crate) async fn amend(
        &self,
        owner: &str,
        task: &TaskId,
        change: impl Fn(&mut Head) -> Result<(), Error>,
    ) -> Result<Head, Error> {
        loop {
            let mut write = self.head(owner, task).await?.appending(Vec::new())?;
            change(&mut write.head)?;
            if let Some(head) = self.commit(write).await? {
                return Ok(head);
            }
        }
    }

    pub(crate) fn cursor(self: &Arc<Self>, head: Head, position: u64) -> Cursor {
        Cursor { tasks: self.clone(), head, position, fetched: VecDeque::new(), listener: None }
    }

    /// The task as `head` describes it.
    pub(crate) async fn task(self: &Arc<Self>, head: Head) -> Result<Task, Error> {
        let length = head.length;
        Ok(self.cursor(head, 0).snapshot(length).await?.0)
    }
}

impl Cursor {
    /// The task as its first `length` entries leave it, and the number of its latest event.
    pub(crate) async fn snapshot(&mut self, length: u64) -> Result<(Task, u64), Error> {
        let (mut task, mut sequence) = (self.head.blank_task(), 0);
        while self.position < length {
            let entry = self.next().await?;
            sequence = entry.sequence;
            task.apply(entry.record.into_update(&self.head));
        }
        Ok((task, sequence))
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
            let entries = tasks.log.read(&head.owner, &head.id, self.position, ENTRIES_PER_READ).await?;
            self.fetched = entries.ok_or_else(Error::task_not_found)?.into();
            if self.fetched.is_empty() {
                listener.changed().await;
            }
        }
    }
}
