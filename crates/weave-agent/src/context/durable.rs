//! Steps and timers, which a durable capability's journal remembers.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use super::Context;
use crate::{Result, error::RecordedError};

impl Context {
    /// Does something that must not be done again: in a durable capability its result, or its error, is
    /// recorded, and a replay gets that in place of running `work`.
    ///
    /// A step that was in flight when the process died does run again. `work` gets a key that is the same each
    /// time, so pass it to whatever has the effect. Steps are matched by name and by how many of that name came
    /// before, so give those of parallel branches different names.
    pub async fn step<T, F>(&self, name: &str, work: impl FnOnce(String) -> F) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        self.journaled(&format!("step {name}"), work).await
    }

    /// Waits. A durable task counts from the first time that it got here, and holds nothing meanwhile.
    pub async fn sleep(&self, duration: Duration) -> Result<()> {
        Ok(self.0.run.sleep(duration).await?)
    }

    pub(crate) fn run(&self) -> &weave_tasks::Run {
        &self.0.run
    }

    pub(crate) async fn journaled<T, F>(&self, name: &str, work: impl FnOnce(String) -> F) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let step = self.0.run.step(name);
        if !self.0.run.is_durable() {
            return work(step.idempotency_key()).await;
        }
        if let Some(recorded) = step.recorded::<Result<T, RecordedError>>().await {
            return recorded.map_err(RecordedError::into_error);
        }
        let result = step.perform(work(step.idempotency_key())).await.map_err(RecordedError::of);
        step.record(result).await?.map_err(RecordedError::into_error)
    }
}
