use std::{marker::PhantomData, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use weave_a2a::{Message, Reply, SendMessage, TaskState, Timestamp};
use weave_guard::Subject;
use weave_id::SpiffeId;

use super::{CallError, CallMonitor, CallOptions, Detached, Outbound, Route, choice::Unrouted, limit::Limit};
use crate::{ParentTask, handoff::HandoffRequest};

/// A call to another agent's capability. Await it for the output.
#[must_use = "a call is sent only when it is awaited"]
pub struct PendingCall<O> {
    prepared: Result<Unrouted, CallError>,
    limit: Limit,
    options: CallOptions,
    cancels_on_drop: bool,
    output: PhantomData<fn() -> O>,
}

#[derive(Clone)]
pub(super) struct Prepared {
    pub(super) outbound: Outbound,
    pub(super) route: Route,
    pub(super) subject: Subject,
    pub(super) monitor: CallMonitor,
}

impl<O> PendingCall<O> {
    pub(super) fn new<I: Serialize + ?Sized>(
        outbound: &Outbound,
        target: &str,
        capability: &str,
        input: &I,
    ) -> Self {
        let prepared = outbound.target(target).and_then(|target| {
            let arguments = serde_json::to_value(input).map_err(CallError::Input)?.into();
            Ok(Unrouted {
                outbound: outbound.clone(),
                target,
                monitor: CallMonitor::default(),
                subject: Subject { action: capability.into(), arguments, behalf: Default::default() },
            })
        });
        Self {
            prepared,
            limit: Limit { duration: outbound.0.settings.call_timeout, counts_waits: false },
            options: CallOptions::default(),
            cancels_on_drop: false,
            output: PhantomData,
        }
    }

    /// Cancels the callee's task if this call times out or is dropped. A call from within a task always does.
    pub fn cancel_on_drop(self) -> Self {
        Self { cancels_on_drop: true, ..self }
    }

    /// Gives up after this long in all, even if the callee waits for a person.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { limit: Limit { duration: timeout, counts_waits: true }, ..self }
    }

    /// Gives up after this long, in place of the agent's default. Like that default, it does not count the time
    /// that the callee of a task waits for a person.
    pub fn work_timeout(self, timeout: Duration) -> Self {
        Self { limit: Limit { duration: timeout, counts_waits: false }, ..self }
    }

    /// Lets the callee, and all whom it calls for us, use only these capabilities and the one that is called.
    pub fn only(mut self, capabilities: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let called = self.prepared.iter().map(|call| call.subject.action.to_string());
        self.options.narrowed_to.capabilities =
            Some(capabilities.into_iter().map(Into::into).chain(called).collect());
        self
    }

    /// Allows at most this many hops beyond the callee; eight at most.
    pub fn depth(mut self, hops: u8) -> Self {
        self.options.narrowed_to.depth = self.options.narrowed_to.depth.min(hops);
        self
    }

    /// Lets the callee and all whom it calls spend this much together. Within a task that has a budget, it is
    /// taken out of that budget; a call that names no amount takes half of what is left.
    ///
    /// A chain carries at most `u32::MAX` cents, and more counts as that.
    pub fn budget(mut self, cents: u64) -> Self {
        self.options.narrowed_to.budget = Some(cents.try_into().unwrap_or(u32::MAX));
        self.options.purse = Some(weave_a2a::TaskId::generate().to_string());
        self
    }

    /// Has the callee's task, and all that it calls, fail if they have not ended by then.
    pub fn deadline(mut self, deadline: Timestamp) -> Self {
        self.options.narrowed_to.deadline = Some(deadline);
        self
    }

    /// Starts the callee's task and does not wait for it. Nothing that becomes of our own task then cancels it, and
    /// a later task of the same caller and chain can [follow](Outbound::follow) it.
    ///
    /// It keeps the chain and its rights. A timeout bounds only the wait for its start; bound the task with
    /// [`deadline`](Self::deadline). In a durable task the result is journaled.
    pub async fn detach(self) -> Result<Detached, CallError> {
        let call = self.prepared?.routed(&self.options, self.limit.duration).await?;
        Box::pin(call.detach(self.options, self.limit)).await
    }

    /// Has `monitor` follow the call, which must be a task's.
    pub fn monitored(self, monitor: CallMonitor) -> Self {
        Self { prepared: self.prepared.map(|call| Unrouted { monitor, ..call }), ..self }
    }

    /// Has our own policy decide the call, and sends nothing. `step` records the answer.
    pub async fn rehearse(self, step: weave_tasks::Step) -> Result<(), CallError> {
        let limit = self.limit.duration;
        self.prepared?.routed(&self.options, limit).await?.rehearse(self.options, limit, step).await
    }

    pub(super) async fn callee(self) -> Result<SpiffeId, CallError> {
        Ok(self.prepared?.routed(&self.options, self.limit.duration).await?.route.target)
    }

    /// Makes the call a handoff: it asks the callee to use `resource`, with a one-shot token from our authority.
    /// `context` is an object that tells the callee's policy about the work, with its `estimated_cost_cents`.
    pub fn handoff(mut self, resource: impl Into<String>, context: impl Serialize) -> Self {
        match serde_json::to_value(context).and_then(serde_json::from_value) {
            Ok(context) => {
                self.options.handoff = Some(Arc::new(HandoffRequest { resource: resource.into(), context }))
            }
            Err(error) => self.prepared = Err(CallError::Input(error)),
        }
        self
    }

    /// Makes it a call of that task.
    pub fn under(mut self, parent_task: Arc<ParentTask>) -> Self {
        self.options.parent_task = Some(parent_task);
        self
    }
}

impl<O: DeserializeOwned + 'static> IntoFuture for PendingCall<O> {
    type Output = Result<O, CallError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let limit = self.limit.duration;
            let call = self.prepared?.routed(&self.options, limit).await?;
            let output = match self.options.parent_task.clone() {
                Some(parent) => call.run_as_child(&parent, self.options, self.limit).await?,
                None => call.run_alone(self.options, limit, self.cancels_on_drop).await?,
            };
            typed(output)
        })
    }
}

impl Prepared {
    pub(super) fn send(&self) -> SendMessage {
        let message =
            Message::user(self.subject.arguments.to_value().into_owned()).with_skill(&*self.subject.action);
        let mut send = SendMessage::from(message);
        send.configuration.history_length = Some(0);
        send
    }
}

pub(super) fn output(reply: Reply) -> Result<Value, CallError> {
    match reply {
        Reply::Task(task) if task.status.state == TaskState::Completed => Ok(task.output()),
        Reply::Task(task) if task.status.state.is_terminal() => Err(CallError::Failed(Box::new(task))),
        Reply::Task(task) => Err(CallError::Waiting(Box::new(task))),
        direct => Ok(direct.output()),
    }
}

pub(super) fn typed<O: DeserializeOwned>(output: Value) -> Result<O, CallError> {
    serde_path_to_error::deserialize(output)
        .map_err(|error| CallError::Output { path: error.path().to_string() })
}

impl<O> std::fmt::Debug for PendingCall<O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingCall").field("limit", &self.limit).finish_non_exhaustive()
    }
}
