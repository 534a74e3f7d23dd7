//! Steps and timers, which a durable capability's journal remembers.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::TaskId;
use weave_tasks::Step;

use super::Context;
use crate::{Result, error::RecordedError};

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
    /// had started, the task fails before any new step runs.
    pub async fn step<T, F>(&self, name: &str, work: impl FnOnce(String) -> F) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        self.take_step(self.0.run.step(&format!("step {name}")), StepKind::Effect, work).await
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
        if let Some(recorded) = step.recorded::<Result<T, RecordedError>>().await {
            return recorded.map_err(RecordedError::into_error);
        }
        if kind == StepKind::Effect {
            step.start().await?;
        }
        let result = step.perform(work(step.idempotency_key())).await.map_err(RecordedError::of);
        step.record(result).await?.map_err(RecordedError::into_error)
    }
}
