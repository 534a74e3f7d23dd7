//! A new task runs before it is saved, so that one that ends at once costs one write and no lease.
//!
//! It is promoted, which means saved with a lease and moved to a runner of its own, as soon as it reads or writes
//! its log, or has waited for a moment.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tracing::Instrument;
use weave_a2a::{Error, ErrorKind, Task};

use super::{Engine, slots::Slot, supervise::Execution};
use crate::{
    Executor, Outcome, StoreError,
    log::{Head, Write},
};

/// How long a task may wait for something and stay unsaved.
const UNSAVED_TIME: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) enum Began {
    Ended(Outcome),
    /// It must be promoted to go on.
    Running(Execution),
}

impl<E: Executor> Engine<E> {
    /// While the store fails, a task is saved first, so that a refusal means that nothing ran.
    pub(super) fn may_run_unsaved(&self, head: &Head) -> bool {
        !head.is_durable
            && head.webhooks.is_empty()
            && head.deadline.is_none_or(|deadline| deadline.remaining() > UNSAVED_TIME)
            && !self.0.tasks.is_store_failing.load(Relaxed)
    }

    pub(super) async fn run_unsaved(&self, mut execution: Execution, head: &Head) -> Began {
        let _pin = self.pin(head);
        let Execution { run, outcome } = &mut execution;
        tokio::select! {
            biased;
            outcome = outcome.instrument(self.0.executor.span(head)) => {
                run.leave_in(outcome.state);
                return Began::Ended(outcome);
            }
            () = run.leased().needs_saving.notified() => {}
            () = async { tokio::time::sleep(UNSAVED_TIME).await } => {}
        }
        Began::Running(execution)
    }

    /// Saves the whole of a task in its first write, and adds its end to `task`.
    pub(super) async fn save_ended(
        &self,
        mut write: Write,
        outcome: Outcome,
        slot: Slot,
        task: &mut Task,
    ) -> Result<(), Error> {
        let entries = write.end(outcome, &self.0.tasks.limits).map_err(Error::internal)?;
        if let Err(error) = self.0.tasks.commit(write.clone()).await {
            if let StoreError::Unavailable(_) = error {
                self.save_later(write, slot);
            }
            return Err(error.into());
        }
        task.extend(entries.into_iter().filter_map(|entry| entry.into_update(&write.head)));
        Ok(())
    }

    /// The work is done, so the store must come to hold it. A conflict means that an earlier try was saved.
    fn save_later(&self, write: Write, slot: Slot) {
        let tasks = self.0.tasks.clone();
        self.0.tasks.work.spawn(async move {
            let _slot = slot;
            while tasks.halted.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await.is_some() {
                match tasks.commit(write.clone()).await {
                    Err(StoreError::Unavailable(_)) => continue,
                    Ok(None) => tasks.tell_watcher(&write.head, None),
                    _ => {}
                }
                return;
            }
        });
    }
}

/// For a task that ran and could not be saved. The store's own error would invite the caller to send it again.
pub(super) fn after_running(error: Error) -> Error {
    Error::new(ErrorKind::ConnectionLost, "the task has run, at least in part, and could not be saved")
        .with_source(error)
}
