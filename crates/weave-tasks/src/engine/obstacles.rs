//! Tasks that cannot go on for now. Each is parked with the reason, and is tried again.

use std::{collections::HashSet, sync::atomic::Ordering::Relaxed, time::Duration};

use futures::future::join_all;
use tokio::time::sleep;
use weave_a2a::{TaskId, Timestamp};

use super::Engine;
use crate::{
    Executor, Outcome, ResumeDecision, RunError, StoreError,
    leased::LeasedTask,
    log::{Head, ObstacleKind, Only, age_of},
    run::{RESUME_PAUSE, pause_when_refused},
};

/// Within this time an engine with the right version has seen a task that is due.
const LEFT_TO_OTHERS: Duration = Duration::from_secs(2);
/// A replay may have stalled only because its process was busy, so a held task is tried again even by the same code.
const HELD_PAUSES: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(600));
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const PAGE_SIZE: usize = 128;
/// With many held tasks, counting them must not keep the store busy.
const PAGE_PAUSE: Duration = Duration::from_millis(50);

/// Why a run could not begin or go on.
pub(super) enum Obstructed {
    Held(String),
    Refused(Outcome),
    Undecided,
}

impl<E: Executor> Engine<E> {
    /// How many tasks wait for code that fits them, at any engine that shares the log. It is a few seconds old.
    pub fn held(&self) -> usize {
        self.0.held.load(Relaxed)
    }

    /// Whether a task that is due is of another version, and an engine which has that version may yet take it.
    pub(super) fn leaves_to_others(&self, head: &Head) -> bool {
        head.is_runnable()
            && self.0.executor.check_version(head).is_err()
            && age_of(head.wake_at().unwrap_or(head.entry_time)) < LEFT_TO_OTHERS
    }

    /// Counts the held tasks, and tries each once with this engine's code.
    pub(super) async fn take_up_held(&self) {
        self.0.registered.cancelled().await;
        let mut tried = HashSet::new();
        while !self.0.tasks.draining.is_cancelled() {
            match self.look_at_held(&mut tried).await {
                Ok(count) if self.0.held.swap(count, Relaxed) == 0 && count > 0 => {
                    tracing::warn!(count, "tasks are held until code that fits them runs");
                }
                Err(StoreError::Unsupported) => return,
                _ => {}
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    async fn look_at_held(&self, tried: &mut HashSet<TaskId>) -> Result<usize, StoreError> {
        let (mut held, mut from) = (HashSet::new(), None);
        loop {
            let mut page = self.0.tasks.log.scan_tasks(Only::Held, from.as_ref(), PAGE_SIZE + 1).await?;
            from = page.drain(page.len().min(PAGE_SIZE)..).next().map(|head| head.id.clone());
            held.extend(page.iter().map(|head| head.id.clone()));
            page.retain(|head| {
                head.lease.is_none()
                    && !tried.contains(&head.id)
                    && self.0.executor.check_version(head).is_ok()
            });
            let claims = page.into_iter().map(|mut head| {
                let (engine, task) = (self.clone(), head.id.clone());
                head.parked_until = None;
                self.0.tasks.work.spawn(async move { engine.claim(head).await.then_some(task) })
            });
            tried.extend(join_all(claims).await.into_iter().flatten().flatten());
            if from.is_none() {
                tried.retain(|task| held.contains(task));
                return Ok(held.len());
            }
            sleep(PAGE_PAUSE).await;
        }
    }
}

impl<C> ResumeDecision<C> {
    pub(super) fn into_result(self) -> Result<C, Obstructed> {
        match self {
            Self::Admitted(caller) => Ok(caller),
            Self::Refused(outcome) => Err(Obstructed::Refused(outcome)),
            Self::Held(reason) => Err(Obstructed::Held(reason)),
            Self::Later => Err(Obstructed::Undecided),
        }
    }
}

impl Obstructed {
    /// The task's outcome, if it has been refused for long enough.
    pub(super) fn end(&self, head: &Head, grace: Duration) -> Option<&Outcome> {
        let Self::Refused(outcome) = self else { return None };
        let since = head.obstacle_of(ObstacleKind::Refused).map_or_else(Timestamp::now, |known| known.since);
        pause_when_refused(since, grace).is_none().then_some(outcome)
    }

    /// Parks the task until its next try. Its caller sees no change.
    pub(super) async fn park(&self, leased: &LeasedTask, before: &Head) -> Result<Head, RunError> {
        let parking = leased.write(|head| {
            if head.state.is_terminal() {
                return Ok(None);
            }
            let mut write = head.appending([])?;
            let next_try =
                Timestamp::now().after(self.note_in(&mut write.head, leased.tasks.limits.refusal_grace));
            write.head.park(Some(next_try));
            Ok(Some(write))
        });
        let head = parking.await?;
        match head.obstacle().filter(|now| before.obstacle_of(now.kind).is_none()) {
            Some(new) if head.is_held() => {
                tracing::error!(reason = &*new.reason, "the task is held until code that fits it runs");
            }
            Some(new) => tracing::warn!(reason = &*new.reason, "the task cannot go on for now"),
            None => {}
        }
        Ok(head)
    }

    /// Gives the pause before the next try.
    fn note_in(&self, head: &mut Head, grace: Duration) -> Duration {
        match self {
            Self::Held(reason) => {
                (age_of(head.meet(ObstacleKind::Held, reason)) / 4).clamp(HELD_PAUSES.0, HELD_PAUSES.1)
            }
            // The refusal's own words may quote the task's input.
            Self::Refused(_) => pause_when_refused(
                head.meet(ObstacleKind::Refused, "the task may not go on, and fails if that lasts"),
                grace,
            )
            .unwrap_or_default(),
            // It says nothing new about an earlier refusal or hold.
            Self::Undecided if head.is_obstructed_at_start() => RESUME_PAUSE,
            Self::Undecided => {
                head.meet(ObstacleKind::Undecided, "policy cannot decide whether the task may go on");
                RESUME_PAUSE
            }
        }
    }
}
