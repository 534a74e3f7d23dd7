//! The send that starts a peer's task, and the cancel of a call that is given up.

use std::time::Duration;

use futures::{StreamExt, future::BoxFuture};
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weave_agent::{
    CallError,
    a2a::{Client, Error, ErrorKind, EventStream, Message, Reply, SendMessage, Task, TaskId, Update},
};

/// For the answer to a send that was given up, and then for the cancel.
const CANCEL_TIME: Duration = Duration::from_secs(30);

/// The agent's first answer, and the events that follow it.
pub(super) type Opened = (Reply, Option<EventStream>);

/// Cancels a peer's task when it is dropped, unless it was disarmed.
pub(in crate::mcp) struct CancelOnDrop {
    client: Client,
    cancels: TaskTracker,
    task: Option<TaskId>,
    /// A send that has not been answered, and the end of its wait for our own approval.
    sending: Option<(BoxFuture<'static, Result<Opened, Error>>, CancellationToken)>,
}

impl CancelOnDrop {
    pub(super) fn new(client: Client, cancels: TaskTracker, task: Option<TaskId>) -> Self {
        Self { client, cancels, task, sending: None }
    }

    /// Starts the task. After `patience` it cancels `give_up`, which must end the client's waits for approval.
    pub(super) async fn open(
        &mut self,
        message: Message,
        patience: Duration,
        give_up: CancellationToken,
    ) -> Result<Opened, CallError> {
        let client = self.client.clone();
        let sending = async move { send(&client, message, true).await };
        let (sending, give_up) = self.sending.insert((Box::pin(sending), give_up));
        let opened = tokio::select! {
            opened = &mut *sending => opened,
            () = sleep(patience) => {
                give_up.cancel();
                sending.await
            }
        };
        (self.sending, self.task) = (None, opened.as_ref().ok().and_then(open_task));
        Ok(opened?)
    }

    pub(super) fn cover(&mut self, task: TaskId) {
        self.task = Some(task);
    }

    pub(in crate::mcp) fn disarm(mut self) {
        self.task = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let (client, task, sending) = (self.client.clone(), self.task.take(), self.sending.take());
        if task.is_none() && sending.is_none() || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        sending.iter().for_each(|(_, give_up)| give_up.cancel());
        self.cancels.spawn(async move {
            // Only the answer to the send says which task to cancel.
            let task = match sending {
                Some((sending, _)) => {
                    timeout(CANCEL_TIME, sending).await.ok()?.ok().as_ref().and_then(open_task)
                }
                None => task,
            }?;
            match timeout(CANCEL_TIME, client.cancel_task(task.clone())).await {
                Ok(Ok(_)) => {}
                Ok(Err(error)) if error.kind() == ErrorKind::TaskNotCancelable => {}
                _ => tracing::warn!(?task, "the task of a call that was given up could not be canceled"),
            }
            Some(())
        });
    }
}

/// An agent that does not stream is asked for a new task's ID at once. An answer it may act on first, or we could
/// take its old question for a new one.
pub(super) async fn send(client: &Client, message: Message, is_first: bool) -> Result<Opened, Error> {
    let mut send = SendMessage::from(message);
    send.configuration.history_length = Some(0);
    let mut events = match client.send_streaming_message(send.clone()).await {
        Err(error) if error.kind() == ErrorKind::UnsupportedOperation => {
            send.configuration.return_immediately = is_first;
            return Ok((client.send_message(send).await?, None));
        }
        events => events?,
    };
    let first =
        events.next().await.unwrap_or_else(|| Err(Error::new(ErrorKind::ConnectionLost, "no event came")));
    Ok(match first?.update {
        Update::Message(message) => (Reply::Message(message), None),
        // Some agents skip the opening task.
        update => {
            let mut task = Task::default();
            task.id = update.task_id().cloned().unwrap_or_default();
            task.apply(update);
            (Reply::Task(task), Some(events))
        }
    })
}

fn open_task((reply, _): &Opened) -> Option<TaskId> {
    match reply {
        Reply::Task(task) if !task.status.state.is_terminal() => Some(task.id.clone()),
        _ => None,
    }
}
