//! A task's time under one lease: its executor, its webhooks and its children, until nothing is left to do.

use std::{sync::Arc, time::Duration};

use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;
use weave_a2a::{Error, TaskState};

use super::{Engine, slots::Slot, supervise::Execution};
use crate::{
    Executor, RunError, StoreError,
    leased::{LeasedTask, Watch},
    log::{Head, Lease, Write},
    signals::Listener,
};

/// It must leave time for the last write of a stop.
const LAST_CANCELS: Duration = Duration::from_secs(2);

impl<E: Executor> Engine<E> {
    /// Saves a write from outside the lease. If that makes work and nobody holds the task, this engine takes it.
    pub(super) async fn commit(&self, write: Write) -> Result<Option<Head>, Error> {
        let is_due = write.head.lease.is_none()
            && (write.head.is_runnable() || write.head.has_pending_deliveries())
            && !self.leaves_to_others(&write.head);
        match is_due.then(|| self.spare_slot(&write.head)).flatten() {
            Some(slot) => self.commit_with_lease(write, slot, &mut None).await,
            None => Ok(self.0.tasks.commit(write).await?),
        }
    }

    /// Takes `start` only if the write is saved.
    pub(super) async fn commit_with_lease(
        &self,
        mut write: Write,
        slot: Slot,
        start: &mut Option<Execution>,
    ) -> Result<Option<Head>, Error> {
        self.0.registered.cancelled().await;
        self.lease(&mut write);
        let (listener, attempted) = (self.0.tasks.signals.listen(&write.head.id), write.head.clone());
        let before = write.before;
        let saved = self.0.tasks.commit(write).await;
        match &saved {
            Ok(Some(head)) => {
                let span = self.0.executor.span(head);
                self.0
                    .tasks
                    .work
                    .spawn(self.clone().attend(head.clone(), listener, slot, start.take()).instrument(span));
            }
            Err(StoreError::Unavailable(_)) => self.settle_doubt(attempted, before, slot, start.take()),
            _ => {}
        }
        Ok(saved?)
    }

    pub(super) fn lease(&self, write: &mut Write) {
        let lease = Some(Lease { runner: self.0.runner.clone(), epoch: write.head.version });
        // Any change copies a head that is shared.
        if write.head.lease != lease {
            write.head.lease = lease;
        }
    }

    pub(super) fn pin(&self, head: &Head) -> Option<TaskTrackerToken> {
        (head.is_runnable() && !self.can_hand_over(head)).then(|| self.0.pinned.token())
    }

    pub(super) fn spare_slot(&self, head: &Head) -> Option<Slot> {
        (!self.0.tasks.draining.is_cancelled()).then(|| self.0.slots.take_spare(&head.owner)).flatten()
    }

    /// A write whose answer was lost may be saved all the same. Its lease would then be ours, with nobody at work.
    fn settle_doubt(&self, attempted: Head, before: Option<TaskState>, slot: Slot, start: Option<Execution>) {
        let engine = self.clone();
        self.0.tasks.work.spawn(async move {
            let barrier = attempted.barrier();
            let leased = LeasedTask::new(engine.0.tasks.clone(), attempted);
            engine.0.tasks.halted.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
            leased.patiently(|| async { Ok(leased.tasks.log.write(barrier.clone()).await?) }).await.ok();
            let listener = engine.0.tasks.signals.listen(&leased.id);
            if let Ok(head) = leased.watch().current().await {
                engine.0.tasks.tell_watcher(&barrier.head, before);
                let span = engine.0.executor.span(&head);
                engine.attend(head, listener, slot, start).instrument(span).await;
            }
        });
    }

    fn attend(
        self,
        head: Head,
        listener: Listener,
        slot: Slot,
        start: Option<Execution>,
    ) -> impl Future<Output = ()> {
        // Before the first poll, so that a task counts as soon as its caller has heard of it.
        let pin = self.pin(&head);
        async move {
            let _slot = slot;
            let leased = match &start {
                Some(start) => start.run.leased().clone(),
                None => Arc::new(LeasedTask::new(self.0.tasks.clone(), head.clone())),
            };
            leased.note_saved(true);
            let webhooks = leased.watch_from(self.0.tasks.signals.listen(&head.id), head.clone());
            let outcome = tokio::select! {
                biased;
                outcome = self.work(&leased, leased.watch_from(listener, head), start, pin) => outcome,
                outcome = self.deliver_all(&leased, webhooks) => outcome,
            };
            if let Err(error @ RunError::Store(_)) = &outcome {
                tracing::error!(error = error as &dyn std::error::Error, "the task is left as last saved");
            }
        }
    }

    /// What is rare or brief is boxed, so that a running task does not carry the room for it.
    async fn work(
        &self,
        leased: &Arc<LeasedTask>,
        mut watch: Watch<'_>,
        mut start: Option<Execution>,
        mut pin: Option<TaskTrackerToken>,
    ) -> Result<(), RunError> {
        let handing_over = &self.0.handing_over;
        loop {
            let earlier_pin = pin.take();
            let head = watch.current().await?;
            let is_leaving = handing_over.is_cancelled();
            let is_ours_to_run = head.is_runnable() && !(is_leaving && self.can_hand_over(&head));
            let after = if is_ours_to_run && head.is_withheld() {
                let (after, begun) = Box::pin(self.review(leased)).await?;
                (pin, start) = (begun.as_ref().and_then(|_| self.pin(&after)), begun);
                after
            } else if is_ours_to_run {
                let _pin = earlier_pin.or_else(|| self.pin(&head));
                self.run(leased, &mut watch, head, start.take()).await?
            } else if is_leaving || !head.has_pending_deliveries() {
                if is_leaving && head.has_due_cancel() {
                    // There may be no next process, or it may not have our store.
                    let last_try = Box::pin(self.try_due_cancels(leased, &head));
                    tokio::time::timeout(LAST_CANCELS, last_try).await.ok();
                }
                let release = |now: &Head| {
                    let mut write = now.appending([])?;
                    write.head.lease = None;
                    Ok(Some(write)
                        .filter(|_| is_leaving || !(now.is_runnable() || now.has_pending_deliveries())))
                };
                Box::pin(leased.write(release)).await?
            } else if head.has_due_cancel() {
                let trying = Box::pin(self.try_due_cancels(leased, &head));
                let Some(after) = handing_over.run_until_cancelled(trying).await else { continue };
                after?
            } else {
                let next = head.parked_until.into_iter().chain(head.next_cancel()).min();
                let timer = next.map_or(Duration::MAX, |moment| moment.remaining());
                Box::pin(handing_over.run_until_cancelled(watch.change_within(&head, timer))).await;
                continue;
            };
            if after.lease.is_none() {
                return Ok(());
            }
            watch.saw(after);
        }
    }

    pub(super) fn can_hand_over(&self, head: &Head) -> bool {
        (head.is_durable || head.is_withheld()) && self.0.tasks.log.is_persistent()
    }
}
