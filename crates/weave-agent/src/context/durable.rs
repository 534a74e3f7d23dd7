//! Steps and timers, which a durable capability's journal remembers.

use std::{pin::Pin, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::TaskId;
use weave_tasks::{RunError, Step};

use super::Context;
use crate::{Result, RetryPolicy, error::RecordedError};

/// Whether it matters that a step began, if it never ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StepKind {
    Effect,
    Read,
}

impl Context {
    /// Does something that must not be done again: in a durable capability its result, or its error, is
    /// recorded, and a replay gets that in place of running `work`.
    ///
    /// A step that was in flight when the process died does run again. `work` gets a key that is the same each
    /// time, so pass it to whatever has the effect. Steps are matched by name and by how many of that name came
    /// before, so give those of parallel branches different names. If changed code does not ask for a step that
    /// had started, the task is held before any new step runs.
    pub async fn step<T, F>(&self, name: &str, work: impl FnOnce(String) -> F) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        self.take_step(self.0.run.step(&format!("step {name}")), StepKind::Effect, work).await
    }

    /// A [step](Self::step) that is tried again after an error, with the same key each time, unless the error is
    /// [permanent](crate::Error::permanent). After the last attempt it gives that attempt's error.
    ///
    /// A durable task holds nothing during a pause, and counts its attempts across restarts. Waiting tasks still fit
    /// when a step gains or loses a retry policy.
    pub async fn step_with_retry<T, F>(
        &self,
        name: &str,
        policy: RetryPolicy,
        mut work: impl FnMut(String) -> F,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let step = self.0.run.step(&format!("step {name}"));
        let (key, mut failed) = (step.idempotency_key(), step.failed_attempts());
        let attempts = async {
            loop {
                step.await_next_attempt().await?;
                let error = match step.perform(work(key.clone())).await {
                    Err(error) if !error.is_permanent() => error,
                    result => return Ok(result),
                };
                failed += 1;
                let Some(pause) = policy.pause_after(failed) else { return Ok(Err(error)) };
                let error = format!("{error:#}");
                tracing::warn!(
                    step = name,
                    attempt = failed,
                    ?pause,
                    error,
                    "a step has failed, and is tried again"
                );
                step.record_failed_attempt(&error, pause).await?;
                if !step.is_journaled() {
                    tokio::time::sleep(pause).await;
                    self.0.run.wake().await;
                }
            }
        };
        self.once(&step, StepKind::Effect, Box::pin(attempts)).await
    }

    /// Lets one build serve tasks from before and after a change: put the new code where this is true, and the old
    /// where it is false.
    ///
    /// It is false for a task that came past this point under code that did not ask, and true for every other. A task
    /// keeps its answer for a name. Once no open task has the old side, delete the call and the old code.
    pub fn patched(&self, name: &str) -> bool {
        self.0.run.patched(name)
    }

    /// Waits. A durable task counts from the first time that it got here, and holds nothing meanwhile.
    pub async fn sleep(&self, duration: Duration) -> Result<()> {
        Ok(self.0.run.sleep(duration).await?)
    }

    pub(crate) fn run(&self) -> &weave_tasks::Run {
        &self.0.run
    }

    /// A step of our own bookkeeping. Within another step it gets a new key for each try, since that step's work
    /// is then done, and paid for, again.
    pub(crate) async fn journaled<T, F>(&self, name: &str, work: impl FnOnce(String) -> F) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let step = self.0.run.step(name);
        let is_journaled = step.is_journaled();
        let work = |key| work(if is_journaled { key } else { TaskId::generate().to_string() });
        self.take_step(step, StepKind::Read, work).await
    }

    pub(crate) async fn take_step<T, F>(
        &self,
        step: Step,
        kind: StepKind,
        work: impl FnOnce(String) -> F,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        if !self.0.run.is_durable() {
            return work(step.idempotency_key()).await;
        }
        self.once(&step, kind, Box::pin(async { Ok(step.perform(work(step.idempotency_key())).await) })).await
    }

    /// Gives the recorded result, or else records what `work` gives. An error of the run itself is not recorded.
    ///
    /// `work` is boxed, since steps nest and each layer would otherwise hold a copy of it.
    async fn once<T: Serialize + DeserializeOwned>(
        &self,
        step: &Step,
        kind: StepKind,
        work: Pin<Box<impl Future<Output = Result<Result<T>, RunError>>>>,
    ) -> Result<T> {
        if !self.0.run.is_durable() {
            return work.await?;
        }
        let recorded = match step.recorded::<Result<T, RecordedError>>().await {
            Some(recorded) => recorded,
            None => {
                if kind == StepKind::Effect {
                    step.start().await?;
                }
                step.record(work.await?.map_err(RecordedError::of)).await?
            }
        };
        recorded.map_err(|error| error.into_error().in_step(step.key()))
    }
}
