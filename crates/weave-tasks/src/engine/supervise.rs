use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tracing::Instrument;
use weave_a2a::Message;

use super::{Engine, slots::Slot};
use crate::{Executor, Outcome, Run, RunError, log::Head, signals::Listener};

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
            finish(&run, outcome).await;
        };
        self.0.work.spawn(work.instrument(span));
    }
}

async fn finish(run: &Run, outcome: Outcome) {
    let result = match run.finish(outcome).await {
        Err(error @ (RunError::TooLarge(_) | RunError::TooDeep)) => {
            run.finish(Outcome::failed(error.to_string())).await
        }
        other => other,
    };
    if let Err(error @ RunError::Store(_)) = &result {
        tracing::error!(error = error as &dyn std::error::Error, "the task's end could not be saved");
    }
}
