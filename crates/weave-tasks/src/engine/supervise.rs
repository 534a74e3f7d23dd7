//! One run of an executor: until it ends, parks, is handed over or loses its task.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use weave_a2a::{Message, TaskState, Timestamp};

use super::{Engine, obstacles::Obstructed};
use crate::{
    Executor, Limits, Origin, Outcome, ResumeDecision, Run, RunError,
    leased::{LeasedTask, Watch},
    log::entry::{Entry, Record},
    log::{Head, Write},
    run::{Abort, Journal, OnWake, Wait, step_label},
};

/// A task that takes its process down with it must not do so for ever.
const MAX_LAPSES: u8 = 20;

/// A run, with the executor's future for it.
pub(super) struct Execution {
    pub(super) run: Run,
    pub(super) outcome: BoxFuture<'static, Outcome>,
}

/// The run is over before the future is dropped, whose open calls must not take a parking for their own end.
impl Drop for Execution {
    fn drop(&mut self) {
        self.run.retire();
    }
}

pub(super) enum Stop {
    Ended(Outcome),
    Parked(Vec<Wait>),
    Obstructed(Obstructed),
    /// It is left to the next engine.
    Postponed,
    /// Whatever comes next needs no write of this run's.
    Dropped,
}

impl<E: Executor> Engine<E> {
    /// Gives the head as the run leaves it.
    pub(super) async fn run(
        &self,
        leased: &Arc<LeasedTask>,
        watch: &mut Watch<'_>,
        head: Head,
        start: Option<Execution>,
    ) -> Result<Head, RunError> {
        let stop = match start {
            Some(execution) => self.supervise(leased, execution, watch, &head).await?,
            None => Box::pin(self.resume(leased, watch, &head)).await?,
        };
        // Boxed, so that a task does not carry the room for its last write while it runs.
        Box::pin(leave(leased, watch, stop)).await
    }

    async fn resume(
        &self,
        leased: &Arc<LeasedTask>,
        watch: &mut Watch<'_>,
        head: &Head,
    ) -> Result<Stop, RunError> {
        let failed = |reason: &str| Ok(Stop::Ended(Outcome::failed(reason)));
        if !head.is_durable {
            return failed("the agent stopped while the task was running, and its work is not durable");
        }
        if head.lapses > MAX_LAPSES {
            return failed("the task was interrupted again and again without making progress");
        }
        let origin = leased.patiently(|| self.origin(&head.owner, &head.id)).await?;
        let caller = match self.readmit(head, &origin).await {
            Ok(caller) => caller,
            Err(why) => return Ok(Stop::Obstructed(why)),
        };
        // Not the watched head: the journal must hold all that an earlier run under this lease wrote.
        let head = leased.watch().current().await?;
        let journal = Journal::load(leased, &head).await?;
        self.supervise(leased, self.execution(leased, &head, caller, origin.message, journal), watch, &head)
            .await
    }

    pub(super) async fn readmit(&self, head: &Head, origin: &Origin) -> Result<E::Caller, Obstructed> {
        self.0.executor.check_version(head).map_err(Obstructed::Held)?;
        self.0.executor.readmit(&head.owner, origin).await.into_result()
    }

    /// Nothing runs until the future is polled.
    pub(super) fn execution(
        &self,
        leased: &Arc<LeasedTask>,
        head: &Head,
        caller: E::Caller,
        message: Message,
        journal: Journal,
    ) -> Execution {
        let run = Run::new(leased.clone(), head, message, journal, self.on_wake(leased));
        let (engine, own) = (self.clone(), run.clone());
        let outcome = async move {
            let executing = async { engine.0.executor.execute(caller, own.clone()).await };
            let outcome = AssertUnwindSafe(executing).catch_unwind().await.unwrap_or_else(|_| {
                tracing::error!("the task panicked");
                Outcome::failed("internal error")
            });
            if let Some(misfit) = own.leftovers() {
                return own.abort(misfit).await;
            }
            own.chunks_saved().await.unwrap_or(outcome)
        };
        Execution { run, outcome: outcome.boxed() }
    }

    fn on_wake(&self, leased: &Arc<LeasedTask>) -> OnWake {
        let (engine, leased) = (self.clone(), leased.clone());
        Box::new(move |withheld| {
            let (engine, leased) = (engine.clone(), leased.clone());
            Box::pin(async move {
                let executor = &engine.0.executor;
                match (engine.origin(&leased.owner, &leased.id).await, withheld) {
                    (Ok(origin), None) => {
                        executor.may_go_on(&leased.owner, &origin).await.map(|()| Vec::new())
                    }
                    (Ok(origin), Some(message)) => executor.review_approved(&origin, &message).await,
                    (Err(_), _) => ResumeDecision::Later,
                }
            })
        })
    }

    async fn supervise(
        &self,
        leased: &LeasedTask,
        mut execution: Execution,
        watch: &mut Watch<'_>,
        head: &Head,
    ) -> Result<Stop, RunError> {
        let can_hand_over = self.can_hand_over(head);
        let Execution { run, outcome } = &mut execution;
        let stop = tokio::select! {
            biased;
            ended = self.until_ended(leased, watch) => ended.map(|head| {
                run.leave_in(head.state);
                Stop::Dropped
            }),
            () = self.0.tasks.halted.cancelled() => Ok(match can_hand_over {
                true => Stop::Dropped,
                false => Stop::Ended(Outcome::failed("the agent stopped before the task was done")),
            }),
            () = passing(head.deadline) => Ok(Stop::Ended(late())),
            () = async { Box::pin(self.handed_over(run)).await }, if can_hand_over => Ok(Stop::Dropped),
            outcome = outcome => Ok(Stop::Ended(outcome)),
            why = run.aborted() => Ok(match why {
                Abort::Ended(outcome) => Stop::Ended(outcome),
                Abort::Refused(outcome) => Stop::Obstructed(Obstructed::Refused(outcome)),
                Abort::Held(reason) => Stop::Obstructed(Obstructed::Held(reason)),
            }),
            Err(error) = async { Box::pin(pass_obstacle(leased, run)).await }, if head.is_obstructed_at_start() => {
                Err(error)
            }
            waits = async { Box::pin(run.idle()).await }, if head.is_durable => Ok(Stop::Parked(waits)),
        };
        if matches!(stop, Ok(Stop::Ended(_) | Stop::Parked(_) | Stop::Obstructed(_))) {
            // The executor takes its queued chunks for sent.
            Box::pin(run.chunks_saved()).await;
        }
        match &stop {
            Ok(Stop::Ended(outcome)) => run.leave_in(outcome.state),
            Ok(Stop::Parked(_) | Stop::Obstructed(_)) => run.leave_in(TaskState::Working),
            _ => {}
        }
        stop
    }

    async fn handed_over(&self, run: &Run) {
        self.0.handing_over.cancelled().await;
        run.wind_down().await;
    }

    /// Meanwhile it cancels the children that the run abandons.
    async fn until_ended(&self, leased: &LeasedTask, watch: &mut Watch<'_>) -> Result<Head, RunError> {
        // Most tasks abandon none, and should not carry the room for it.
        watch.until(|head| head.state.is_terminal() || head.next_cancel().is_some()).await?;
        Box::pin(async {
            tokio::select! {
                biased;
                ended = watch.until(|head| head.state.is_terminal()) => ended,
                Err(error) = self.cancel_children(leased) => Err(error),
            }
        })
        .await
    }
}

/// Makes the last write of a run, and gives the head as it leaves it.
pub(super) async fn leave(leased: &LeasedTask, watch: &mut Watch<'_>, stop: Stop) -> Result<Head, RunError> {
    match stop {
        Stop::Ended(outcome) => finish(leased, &outcome).await,
        Stop::Parked(waits) => park(leased, &waits).await,
        Stop::Obstructed(why) => {
            // Read anew, since the run may have passed an earlier obstacle.
            let head = leased.watch().current().await?;
            match why.end(&head, leased.tasks.limits.refusal_grace) {
                Some(outcome) => finish(leased, outcome).await,
                None if head.deadline.is_some_and(|deadline| deadline <= Timestamp::now()) => {
                    finish(leased, &late()).await
                }
                None => why.park(leased, &head).await,
            }
        }
        Stop::Postponed => leased.amend(|head| head.lease = None).await,
        Stop::Dropped => watch.current().await,
    }
}

async fn pass_obstacle(leased: &LeasedTask, run: &Run) -> Result<(), RunError> {
    run.replayed().await;
    leased.amend(Head::pass_obstacle).await.map(|_| tracing::info!("the task goes on"))
}

/// Ends the task, unless a cancel came first.
async fn finish(leased: &LeasedTask, outcome: &Outcome) -> Result<Head, RunError> {
    let head = leased
        .write(|head| {
            if head.state.is_terminal() {
                return Ok(None);
            }
            let mut write = head.appending([])?;
            write.end(outcome.clone(), &leased.tasks.limits)?;
            Ok(Some(write))
        })
        .await?;
    // Its caller may be long gone, and the work is lost unless someone runs it again before it is pruned.
    if head.is_durable && head.state == TaskState::Failed && !outcome.is_mirrored {
        tracing::warn!(step = outcome.failed_step.as_deref().map(step_label), "a durable task has failed");
    }
    Ok(head)
}

impl Write {
    /// Adds the task's end, and gives the entries that say it. An outcome that cannot be stored fails the task.
    pub(super) fn end(&mut self, outcome: Outcome, limits: &Limits) -> Result<Vec<Entry>, RunError> {
        let (head, length, is_mirrored) = (self.head.clone(), self.entries.len(), outcome.is_mirrored);
        let entries = match self.add_outcome(outcome, limits) {
            Err(error @ (RunError::TooLarge(_) | RunError::TooDeep)) => {
                self.head = head;
                self.entries.truncate(length);
                self.add_outcome(Outcome::failed(error.to_string()), limits)?
            }
            added => added?,
        };
        if is_mirrored {
            self.head.children = self.head.open_calls().cloned().collect();
        }
        let head = &mut *self.head;
        head.lease.take_if(|_| head.webhooks.is_empty() && head.children.is_empty());
        Ok(entries)
    }

    fn add_outcome(&mut self, outcome: Outcome, limits: &Limits) -> Result<Vec<Entry>, RunError> {
        let Outcome { state, message, artifact, metadata, failed_step, .. } = outcome;
        let mut entries = Vec::with_capacity(2);
        if let Some(artifact) = artifact {
            let last = Record::Artifact { artifact: *artifact, append: false, last_chunk: true };
            let mut last = last.within_depth_limit()?.into();
            self.append(&mut last)?;
            limits.check_size(&self.head)?;
            entries.push(last);
        }
        let status = Record::status(&self.head, state, message.map(|message| *message));
        let mut end = Entry { step: failed_step, ..Entry::event(status, &metadata)? };
        self.append(&mut end)?;
        entries.push(end);
        Ok(entries)
    }
}

/// Parks the task, unless what it waits for has come meanwhile.
async fn park(leased: &LeasedTask, waits: &[Wait]) -> Result<Head, RunError> {
    leased
        .write(|head| {
            if head.state.is_terminal() || waits.iter().any(|wait| wait.is_met(head)) {
                return Ok(None);
            }
            let mut write = head.appending([])?;
            write.head.pass_obstacle();
            write.head.park(waits.iter().map(|wait| wait.until).min());
            write.head.awaits_message = waits.iter().any(Wait::is_for_message);
            Ok(Some(write))
        })
        .await
}

async fn passing(deadline: Option<Timestamp>) {
    match deadline.map(Timestamp::remaining) {
        Some(Duration::ZERO) => {}
        Some(remaining) => tokio::time::sleep(remaining).await,
        None => std::future::pending().await,
    }
}

pub(super) fn late() -> Outcome {
    Outcome::failed("the task did not end by its deadline")
}
