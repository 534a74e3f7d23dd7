//! What a workflow adds to a task's call: a name, a listener, a limit on silence and a way to stop it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryFutureExt, future::BoxFuture};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use weave_a2a::{EventStream, Request, Task, Timestamp, Update};
use weave_tasks::{Step, fingerprint};

use super::{CallError, CallOptions, call::Prepared, recorded::Recorded};

/// How often a task that is not streamed is asked for, within its inactivity limit.
const LOOKS_PER_LIMIT: u32 = 4;

/// Follows one call of a task. The default follows nothing.
#[derive(Clone, Default)]
pub struct CallMonitor {
    /// Keeps the call's steps apart from those of an equal call.
    pub label: Option<String>,
    /// Hears the child's updates.
    pub listener: Option<Listener>,
    /// How long the child may be silent.
    pub inactivity: Option<Duration>,
    /// How many calls are yet to start, and need a part of the task's budget.
    pub later_calls: usize,
    /// Ends the call, and cancels the child.
    pub stop: CancellationToken,
}

/// Hears the child's updates. The call waits for it.
pub type Listener = Arc<dyn Fn(Update) -> BoxFuture<'static, ()> + Send + Sync>;

/// A monitor at work on a child that exists.
pub(super) struct Monitoring<'a> {
    monitor: &'a CallMonitor,
    heard_at: Instant,
    /// A child that waits for a person has nothing to say.
    is_excused: bool,
    /// The fingerprints of the status and the artifacts at the last look.
    seen: Option<[String; 2]>,
}

impl CallMonitor {
    pub(super) fn step_name(&self, call: String) -> String {
        match &self.label {
            Some(label) => format!("{call} as {label}"),
            None => call,
        }
    }

    /// A parked task hears nothing and forgets when it last did.
    pub(super) fn stays_awake(&self) -> bool {
        self.listener.is_some() || self.inactivity.is_some()
    }

    pub(super) fn begin(&self) -> Monitoring<'_> {
        Monitoring { monitor: self, heard_at: Instant::now(), is_excused: false, seen: None }
    }

    /// Runs `work` until the call is stopped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, CallError> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(CallError::Canceled),
            done = work => Ok(done),
        }
    }
}

impl Monitoring<'_> {
    pub(super) fn excuse_silence(&mut self, is_excused: bool) {
        (self.is_excused, self.heard_at) = (is_excused, Instant::now());
    }

    fn inactivity(&self) -> Option<Duration> {
        self.monitor.inactivity.filter(|_| !self.is_excused)
    }

    /// `None` if the stream ends, breaks or stays silent for too long, or if the call is stopped.
    pub(super) async fn next(&mut self, events: &mut EventStream) -> Option<Update> {
        let (inactivity, listener) = (self.inactivity(), &self.monitor.listener);
        let hearing = async {
            let update =
                timeout(inactivity.unwrap_or(Duration::MAX), events.next()).await.ok()??.ok()?.update;
            if let Some(listener) = listener {
                listener(update.clone()).await;
            }
            Some(update)
        };
        let update = self.monitor.unless_stopped(hearing).await.ok()??;
        // Only now, so that a slow listener is not taken for a silent child.
        self.heard_at = Instant::now();
        Some(update)
    }

    /// Takes any change since the last look for an event. `None` is a look that got no answer.
    pub(super) async fn look(&mut self, task: Option<&Task>) -> Result<(), CallError> {
        if let Some(task) = task.filter(|_| self.monitor.stays_awake()) {
            let now = [fingerprint(&json!(task.status)), fingerprint(&json!(task.artifacts))];
            if let Some(before) = self.seen.replace(now.clone()).filter(|before| *before != now) {
                if let Some(listener) = self.monitor.listener.as_ref().filter(|_| before[0] != now[0]) {
                    listener(Update::Task(task.clone())).await;
                }
                self.heard_at = Instant::now();
            }
        }
        match self.inactivity() {
            Some(limit) if self.heard_at.elapsed() >= limit => Err(CallError::Inactive(limit)),
            _ => Ok(()),
        }
    }

    /// Waits for the next look, which is due at `moment` at the latest.
    pub(super) async fn pause(&self, step: &Step, moment: Timestamp) {
        if !self.monitor.stays_awake() {
            return step.wait_until(moment).await;
        }
        let longest = self.inactivity().map_or(Duration::MAX, |limit| limit / LOOKS_PER_LIMIT);
        tokio::time::sleep(moment.remaining().min(longest)).await;
    }
}

impl Prepared {
    /// Has our own guard decide the call, and sends nothing.
    ///
    /// The answer is journaled: a replay must get past it to reach the calls that were made.
    pub(super) async fn rehearse(
        self,
        options: CallOptions,
        limit: Duration,
        step: Step,
    ) -> Result<(), CallError> {
        let answer = match step.recorded::<Recorded>().await {
            Some(answer) => answer,
            None => {
                let asking = || self.clone().try_policy(options.clone()).err_into();
                let answer = self.monitor.with_retries(&options, limit, asking).await;
                step.record(Recorded::try_from(answer.map(|()| Value::Null))?).await?
            }
        };
        Result::<Value, CallError>::from(answer).map(drop)
    }

    pub(super) async fn try_policy(self, options: CallOptions) -> Result<(), weave_a2a::Error> {
        let request = Request::SendStreamingMessage(self.send());
        self.outbound.guard(self.route, options).decide(&request).await
    }
}
