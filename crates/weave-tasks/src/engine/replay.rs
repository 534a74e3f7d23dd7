//! Trying code on the journals of open tasks, with no effect.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, TryStreamExt};
use weave_a2a::{Error, ErrorKind, TaskId};

use super::{Engine, obstacles::Obstructed, supervise::Execution};
use crate::{
    Executor, Limits, RunError, TaskLog,
    leased::LeasedTask,
    log::{Head, Only},
    run::{Abort, Journal},
};

/// A replay that does not fit stands still for seconds, so many run at once.
const AT_ONCE: usize = 256;
/// Their journals take about this much memory at most.
const BYTES_AT_ONCE: usize = 256 << 20;
/// For an executor that waits for something of its own.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// What [`Engine::check_replay`] found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReplayReport {
    /// How many open durable tasks there are.
    pub checked: usize,
    /// Those that would not go on.
    pub misfits: Vec<Misfit>,
}

/// A task that would not go on under some code.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Misfit {
    /// The task.
    pub task: TaskId,
    /// The [`Caller::action`](crate::Caller::action) that it was started under.
    pub action: Arc<str>,
    /// Why not.
    pub reason: String,
}

impl<E: Executor> Engine<E> {
    /// Replays each open durable task of `log` with `executor`, up to the end of its journal. No step's work is done,
    /// no lease is taken and nothing is written, so other engines may be working on the log meanwhile.
    pub async fn check_replay(
        executor: E,
        log: Arc<dyn TaskLog>,
        limits: Limits,
    ) -> Result<ReplayReport, Error> {
        let (engine, room) =
            (&Self::idle(executor, log, limits), &tokio::sync::Semaphore::new(BYTES_AT_ONCE));
        // An outage of the store is then an error at once.
        engine.halt();
        let open = engine
            .all_heads(Only::Open, None)
            .try_filter(|head| std::future::ready(head.is_durable && !head.state.is_terminal()));
        let replay = |head: Head| async move {
            let _room = room.acquire_many(head.bytes.min(BYTES_AT_ONCE as u64) as u32).await;
            match engine.replay(&head).await {
                // The task has moved on, or is gone.
                Err(error) if error.kind() == ErrorKind::TaskNotFound => Ok(None),
                reason => Ok(reason?.map(|reason| Misfit {
                    task: head.id.clone(),
                    action: head.action.clone(),
                    reason,
                })),
            }
        };
        let add = |mut report: ReplayReport, misfit| {
            report.checked += 1;
            report.misfits.extend(misfit);
            std::future::ready(Ok(report))
        };
        open.map_ok(replay).try_buffer_unordered(AT_ONCE).try_fold(ReplayReport::default(), add).boxed().await
    }

    /// Gives why the task would not go on.
    async fn replay(&self, head: &Head) -> Result<Option<String>, Error> {
        let origin = self.origin(&head.owner, &head.id).await?;
        let caller = match self.readmit(head, &origin).await {
            Ok(caller) => caller,
            Err(Obstructed::Held(reason)) => return Ok(Some(reason)),
            Err(Obstructed::Refused(outcome)) => return Ok(Some(outcome.reason())),
            Err(Obstructed::Undecided) => {
                return Ok(Some("policy cannot decide, so it was not replayed".into()));
            }
        };
        let leased = Arc::new(LeasedTask::new(self.0.tasks.clone(), head.clone()));
        let journal = Journal::load(&leased, head).await.map_err(|error| match error {
            RunError::Store(error) => error,
            _ => Error::task_not_found(),
        })?;
        let mut execution = self.execution(&leased, head, caller, origin.message, journal);
        let Execution { run, outcome } = &mut execution;
        run.make_dry();
        Ok(tokio::select! {
            biased;
            _ = outcome => None,
            Abort::Held(reason) = run.aborted() => Some(reason),
            () = run.replayed() => None,
            () = tokio::time::sleep(TIME_LIMIT) => Some("the code did not get through its journal in time".into()),
        })
    }
}
