//! One run of an executor: until it ends, parks, is handed over or loses its task.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use weave_a2a::{TaskState, Timestamp};

use super::{Engine, attend::Start, in_step};
use crate::{
    Executor, Outcome, Readmission, Run, RunError,
    hold::{Hold, Watch},
    log::Head,
    record::{Entry, Record},
    run::{Journal, OnWake, READMISSION_PAUSE, Wait},
};

/// A task that takes its process down with it must not do so for ever.
const MAX_LAPSES: u8 = 20;

enum Stop {
    Ended(Outcome),
    Parked(Vec<Wait>),
    Postponed,
    /// Whatever comes next needs no write of this run's.
    Dropped,
}

impl<E: Executor> Engine<E> {
    /// Gives the head as the run leaves it.
    pub(super) async fn run(
        &self,
        hold: &Arc<Hold>,
        watch: &mut Watch<'_>,
        head: Head,
        start: Option<Start<E>>,
    ) -> Result<Head, RunError> {
        let stop = match start {
            Some(start) => {
                let (caller, message) = *start;
                let run = Run::new(hold.clone(), &head, message, Journal::default(), self.on_wake(hold));
                let execution = self.0.executor.execute(caller, run.clone());
                self.supervise(hold, &run, execution, watch, &head).await?
            }
            None => Box::pin(self.resume(hold, watch, &head)).await?,
        };
        in_step().await;
        match stop {
            Stop::Ended(outcome) => match finish(hold, &outcome).await {
                Err(error @ (RunError::TooLarge(_) | RunError::TooDeep)) => {
                    finish(hold, &Outcome::failed(error.to_string())).await
                }
                other => other,
            },
            Stop::Parked(waits) => park(hold, &waits, waits.iter().map(|wait| wait.until).min()).await,
            Stop::Postponed => park(hold, &[], Some(Timestamp::now().after(READMISSION_PAUSE))).await,
            Stop::Dropped => watch.current().await,
        }
    }

    async fn resume(&self, hold: &Arc<Hold>, watch: &mut Watch<'_>, head: &Head) -> Result<Stop, RunError> {
        let failed = |reason: &str| Ok(Stop::Ended(Outcome::failed(reason)));
        if !head.is_durable {
            return failed("the agent stopped while the task was running, and its work is not durable");
        }
        if head.lapses > MAX_LAPSES {
            return failed("the task was interrupted again and again without making progress");
        }
        let origin = hold.patiently(|| self.origin(&head.owner, &head.id)).await?;
        let caller = match self.0.executor.readmit(&head.owner, &origin).await {
            Readmission::Admitted(caller) => caller,
            Readmission::Refused(outcome) => return Ok(Stop::Ended(outcome)),
            Readmission::Later if head.deadline.is_some_and(|deadline| deadline <= Timestamp::now()) => {
                return Ok(Stop::Ended(late()));
            }
            Readmission::Later => return Ok(Stop::Postponed),
        };
        // Not the watched head: the journal must hold all that an earlier run under this lease wrote.
        let head = hold.watch().current().await?;
        let run = Run::new(
            hold.clone(),
            &head,
            origin.message,
            Journal::load(hold, &head).await?,
            self.on_wake(hold),
        );
        self.supervise(hold, &run, self.0.executor.execute(caller, run.clone()), watch, &head).await
    }

    fn on_wake(&self, hold: &Arc<Hold>) -> OnWake {
        let (engine, hold) = (self.clone(), hold.clone());
        Box::new(move || {
            let (engine, hold) = (engine.clone(), hold.clone());
            Box::pin(async move {
                match engine.origin(&hold.owner, &hold.id).await {
                    Ok(origin) => engine.0.executor.may_go_on(&hold.owner, &origin).await,
                    Err(_) => Readmission::Later,
                }
            })
        })
    }

    async fn supervise(
        &self,
        hold: &Hold,
        run: &Run,
        execution: BoxFuture<'_, Outcome>,
        watch: &mut Watch<'_>,
        head: &Head,
    ) -> Result<Stop, RunError> {
        let can_hand_over = self.can_hand_over(head);
        let mut execution = AssertUnwindSafe(execution).catch_unwind();
        // Dropped before the execution, whose open calls must not take a parking for their own end.
        let _retirement = run.retire_on_drop();
        let stop = tokio::select! {
            biased;
            ended = self.until_ended(hold, watch) => ended.map(|head| {
                run.leave_in(head.state);
                Stop::Dropped
            }),
            () = self.0.tasks.halted.cancelled() => Ok(match can_hand_over {
                true => Stop::Dropped,
                false => Stop::Ended(Outcome::failed("the agent stopped before the task was done")),
            }),
            () = passing(head.deadline) => Ok(Stop::Ended(late())),
            () = async { self.0.handing_over.cancelled().await; run.wind_down().await }, if can_hand_over => Ok(Stop::Dropped),
            outcome = &mut execution => Ok(Stop::Ended(match outcome {
                Ok(outcome) => run.leftovers().unwrap_or(outcome),
                Err(_) => {
                    tracing::error!("the task panicked");
                    Outcome::failed("internal error")
                }
            })),
            outcome = run.aborted() => Ok(Stop::Ended(outcome)),
            waits = run.idle(), if head.is_durable => Ok(Stop::Parked(waits)),
        };
        match &stop {
            Ok(Stop::Ended(outcome)) => run.leave_in(outcome.state),
            Ok(Stop::Parked(_)) => run.leave_in(TaskState::Working),
            _ => {}
        }
        stop
    }

    /// Meanwhile it cancels the children that the run abandons.
    async fn until_ended(&self, hold: &Hold, watch: &mut Watch<'_>) -> Result<Head, RunError> {
        // Most tasks abandon none, and should not carry the room for it.
        watch.until(|head| head.state.is_terminal() || head.next_cancel().is_some()).await?;
        tokio::select! {
            biased;
            ended = watch.until(|head| head.state.is_terminal()) => ended,
            Err(error) = async { Box::pin(self.cancel_children(hold)).await } => Err(error),
        }
    }
}

/// Ends the task, unless a cancel came first.
async fn finish(
    hold: &Hold,
    Outcome { state, message, artifact, metadata }: &Outcome,
) -> Result<Head, RunError> {
    hold.write(|head| {
        if head.state.is_terminal() {
            return Ok(None);
        }
        let last = artifact.clone().map(|artifact| Record::Artifact {
            artifact: *artifact,
            append: false,
            last_chunk: true,
        });
        let status = Entry::event(Record::status(head, *state, message.as_deref().cloned()), metadata);
        let entries =
            last.map(|record| record.within_depth_limit().map(Entry::from)).into_iter().chain([status]);
        let mut write = head.appending(entries.collect::<Result<Vec<_>, _>>()?)?;
        if artifact.is_some() {
            hold.tasks.limits.check_size(&write.head)?;
        }
        write.head.lease.take_if(|_| head.webhooks.is_empty() && head.children.is_empty());
        Ok(Some(write))
    })
    .await
}

/// Parks the task, unless what it waits for has come meanwhile.
async fn park(hold: &Hold, waits: &[Wait], until: Option<Timestamp>) -> Result<Head, RunError> {
    hold.write(|head| {
        if head.state.is_terminal() || waits.iter().any(|wait| wait.is_met(head)) {
            return Ok(None);
        }
        let mut write = head.appending([])?;
        write.head.parked_until = until.into_iter().chain(head.deadline).min();
        write.head.lapses = 0;
        write.head.lease.take_if(|_| !head.has_errands());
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

fn late() -> Outcome {
    Outcome::failed("the task did not end by its deadline")
}
