//! What an engine does by itself: keep its leases alive, take up work that is due, and prune.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures::{StreamExt, future::join_all};
use tokio::time::{Instant, sleep};
use weave_a2a::Timestamp;

use super::Engine;
use crate::{
    Executor, StoreError,
    log::{Change, Head},
};

const POLL: Duration = Duration::from_millis(250);
const DOUBT_PAUSE: Duration = Duration::from_secs(1);
const DUE_BATCH: usize = 64;
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const PRUNE_BATCH: usize = 500;

impl<E: Executor> Engine<E> {
    /// Runs until the engine has halted and its last work is done.
    pub(super) async fn keep_up(self) {
        let done = async {
            self.0.tasks.halted.cancelled().await;
            self.0.tasks.work.close();
            self.0.tasks.work.wait().await;
        };
        let chores = async {
            tokio::join!(
                self.renew(),
                self.take_up_due(),
                self.take_up_held(),
                self.relay_changes(),
                self.catch_late_writes(),
                self.prune()
            )
        };
        tokio::select! { () = done => {}, _ = chores => {} }
    }

    async fn renew(&self) {
        let tasks = &self.0.tasks;
        loop {
            let renewed = tasks.log.renew(&self.0.runner, tasks.limits.lease).await;
            tasks.condition.lock().note_renewal(&renewed);
            tasks.is_store_failing.fetch_or(renewed.is_err(), Relaxed);
            self.0.registered.cancel();
            sleep(if renewed.is_ok() { tasks.limits.lease / 4 } else { POLL }).await;
        }
    }

    async fn take_up_due(&self) {
        let tasks = &self.0.tasks;
        self.0.registered.cancelled().await;
        while !tasks.draining.is_cancelled() {
            let due = tasks.log.due(DUE_BATCH).await.unwrap_or_default();
            // After an outage every lease looks lapsed, so other runners get time to renew theirs.
            let may_seize =
                tasks.condition.lock().is_steady_since(Instant::now().checked_sub(tasks.limits.lease / 2));
            let claims = (due.into_iter())
                .filter(|head| head.runner().is_none_or(|runner| may_seize && runner != &*self.0.runner))
                .filter(|head| !self.leaves_to_others(head))
                .map(|head| self.0.tasks.work.spawn(self.clone().claim(head)));
            let claimed =
                join_all(claims).await.into_iter().filter(|claimed| matches!(claimed, Ok(true))).count();
            if claimed < DUE_BATCH / 2 {
                sleep(POLL).await;
            }
        }
    }

    pub(super) async fn claim(self, head: Head) -> bool {
        let (Some(slot), Ok(mut write)) = (self.spare_slot(&head), head.appending([])) else { return false };
        write.head.lapses = head.lapses.saturating_add(head.lease.is_some().into());
        matches!(self.commit_with_lease(write, slot, &mut None).await, Ok(Some(_)))
    }

    async fn relay_changes(&self) {
        let signals = &self.0.tasks.signals;
        let mut changes = self.0.tasks.log.changes();
        while let Some(change) = changes.next().await {
            match change {
                Change::Task(task) => signals.invalidate(&task),
                Change::Missed => signals.invalidate_all(),
            }
        }
    }

    /// A write that we gave up on may land later, and no store announces our own. So once none can, all read again.
    async fn catch_late_writes(&self) {
        let tasks = &self.0.tasks;
        let mut doubted = tasks.doubted.subscribe();
        loop {
            let barrier = doubted.borrow_and_update().as_ref().map(Head::barrier);
            if let Some(barrier) = barrier {
                sleep(DOUBT_PAUSE).await;
                while let Err(StoreError::Unavailable(_)) = tasks.log.write(barrier.clone()).await {
                    sleep(DOUBT_PAUSE).await;
                }
                tasks.signals.invalidate_all();
            }
            // The sender lives as long as the engine.
            doubted.changed().await.ok();
        }
    }

    async fn prune(&self) {
        let tasks = &self.0.tasks;
        let Some(retention) = tasks.limits.retention else { return };
        let age = i64::try_from(retention.as_millis()).unwrap_or(i64::MAX);
        loop {
            let before = Timestamp::from_unix_millis(Timestamp::now().unix_millis().saturating_sub(age));
            let has_more =
                tasks.log.prune(before, PRUNE_BATCH).await.is_ok_and(|pruned| pruned >= PRUNE_BATCH);
            sleep(if has_more { Duration::from_millis(10) } else { retention.clamp(POLL, PRUNE_INTERVAL) })
                .await;
        }
    }
}
