use std::{panic::AssertUnwindSafe, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use weave_a2a::{ErrorKind, Message};

use super::{Engine, slots::Slot};
use crate::{Executor, Outcome, Run, RunError, log::Head, signals::Listener};

/// How long an outage of the store may last before a task's outcome is lost.
const SAVE_PATIENCE: Duration = Duration::from_secs(300);

impl<E: Executor> Engine<E> {
    /// Runs a saved task to its end, whatever becomes of the request that made it.
    pub(super) fn start(
        &self,
        caller: E::Caller,
        head: Head,
        message: Message,
        mut listener: Listener,
        slot: Slot,
    ) {
        let span = tracing::info_span!("task", id = %head.id, action = &*head.action);
        let engine = self.0.clone();
        let run = Run::new(engine.tasks.clone(), head, message);
        let work = async move {
            let execution = AssertUnwindSafe(engine.executor.execute(caller, run.clone())).catch_unwind();
            let outcome = tokio::select! {
                biased;
                () = listener.ended() => return,
                () = engine.halted.cancelled() => Outcome::failed("the agent stopped before the task was done"),
                outcome = execution => outcome.unwrap_or_else(|_| {
                    tracing::error!("the task panicked");
                    Outcome::failed("internal error")
                }),
            };
            drop(slot);
            finish(&run, outcome, &engine.halted).await;
        };
        self.0.work.spawn(work.instrument(span));
    }
}

async fn finish(run: &Run, outcome: Outcome, halted: &CancellationToken) {
    let result = match save(run, outcome, halted).await {
        Err(error @ (RunError::TooLarge(_) | RunError::TooDeep)) => {
            save(run, Outcome::failed(error.to_string()), halted).await
        }
        other => other,
    };
    if let Err(error @ RunError::Store(_)) = &result {
        tracing::error!(error = error as &dyn std::error::Error, "the task's end could not be saved");
    }
}

/// Nobody else would try again, and the task would look as if it ran for ever.
async fn save(run: &Run, outcome: Outcome, halted: &CancellationToken) -> Result<(), RunError> {
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(500))
        .with_total_delay(Some(SAVE_PATIENCE))
        .with_jitter()
        .without_max_times();
    let may_pass =
        |error: &RunError| matches!(error, RunError::Store(cause) if cause.kind() == ErrorKind::Unavailable);
    (|| run.finish(outcome.clone()))
        .retry(pauses)
        .when(|error| may_pass(error) && !halted.is_cancelled())
        .await
}
