use std::{marker::PhantomData, time::Duration};

use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::{Client, Message, Reply, SendMessage, TaskState};

use super::CallError;

/// A call to another agent's capability. Await it for the output.
#[must_use = "a call is sent only when it is awaited"]
pub struct PendingCall<O> {
    prepared: Result<(Client, SendMessage), CallError>,
    timeout: Duration,
    output: PhantomData<fn() -> O>,
}

impl<O> PendingCall<O> {
    pub(super) fn new<I: Serialize + ?Sized>(
        client: Result<Client, CallError>,
        capability: &str,
        input: &I,
        timeout: Duration,
    ) -> Self {
        let prepared = client.and_then(|client| {
            let input = serde_json::to_value(input).map_err(CallError::Input)?;
            let mut send = SendMessage::from(Message::user(input).with_skill(capability));
            send.configuration.history_length = Some(0);
            Ok((client, send))
        });
        Self { prepared, timeout, output: PhantomData }
    }

    /// Gives up after this long, in place of the agent's default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl<O: DeserializeOwned + 'static> IntoFuture for PendingCall<O> {
    type Output = Result<O, CallError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (client, send) = self.prepared?;
            let reply = tokio::time::timeout(self.timeout, client.send_message(send)).await;
            match reply.map_err(|_| CallError::TimedOut(self.timeout))?? {
                Reply::Task(task) if task.status.state != TaskState::Completed => {
                    Err(match task.status.state {
                        ended if ended.is_terminal() => CallError::Failed(Box::new(task)),
                        _ => CallError::Waiting(Box::new(task)),
                    })
                }
                reply => serde_path_to_error::deserialize(reply.output())
                    .map_err(|error| CallError::Output { path: error.path().to_string() }),
            }
        })
    }
}

impl<O> std::fmt::Debug for PendingCall<O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingCall").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
