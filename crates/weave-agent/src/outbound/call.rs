use std::{marker::PhantomData, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use weave_a2a::{Client, Message, Reply, SendMessage, TaskState};
use weave_id::SpiffeId;
use weave_tasks::Run;

use super::{CallError, Outbound};
use crate::vigil::Subject;

/// A call to another agent's capability. Await it for the output.
#[must_use = "a call is sent only when it is awaited"]
pub struct PendingCall<O> {
    prepared: Result<Prepared, CallError>,
    timeout: Duration,
    parent: Option<Run>,
    output: PhantomData<fn() -> O>,
}

#[derive(Clone)]
pub(super) struct Prepared {
    pub(super) outbound: Outbound,
    pub(super) target: SpiffeId,
    pub(super) client: Client,
    pub(super) subject: Subject,
}

impl<O> PendingCall<O> {
    pub(super) fn new<I: Serialize + ?Sized>(
        outbound: &Outbound,
        target: &str,
        capability: &str,
        input: &I,
    ) -> Self {
        let prepared = outbound.route(target).and_then(|route| {
            let arguments = Arc::new(serde_json::to_value(input).map_err(CallError::Input)?);
            Ok(Prepared {
                outbound: outbound.clone(),
                target: route.target.clone(),
                client: outbound.guarded(route),
                subject: Subject { action: capability.into(), arguments },
            })
        });
        Self { prepared, timeout: outbound.0.settings.call_timeout, parent: None, output: PhantomData }
    }

    /// Gives up after this long, in place of the agent's default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn child_of(self, parent: Run) -> Self {
        Self { parent: Some(parent), ..self }
    }
}

impl<O: DeserializeOwned + 'static> IntoFuture for PendingCall<O> {
    type Output = Result<O, CallError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let call = self.prepared?;
            let output = match &self.parent {
                Some(parent) => call.run_as_child(parent, self.timeout).await?,
                None => {
                    let reply =
                        tokio::time::timeout(self.timeout, call.client.send_message(call.send())).await;
                    output(reply.map_err(|_| CallError::TimedOut(self.timeout))??)?
                }
            };
            serde_path_to_error::deserialize(output)
                .map_err(|error| CallError::Output { path: error.path().to_string() })
        })
    }
}

impl Prepared {
    pub(super) fn send(&self) -> SendMessage {
        let message = Message::user(Value::clone(&self.subject.arguments)).with_skill(&*self.subject.action);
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

impl<O> std::fmt::Debug for PendingCall<O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingCall").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
