//! The send that starts a task's child. The child is stored with its parent first, so no crash can lose it.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::{sync::oneshot, time::sleep};
use weave_a2a::{
    Call, Client, Error, ErrorKind, GetTask, Handler, Remote, Reply, Request, Response, Task, TaskId,
    TaskState, Timestamp, Update,
};
use weave_tasks::{Child, Run, RunError};

use super::{guard::OutboundGuard, outage::Outage};
use crate::{budget::Share, error::started_nothing};

/// How long the first answer of an agent that is not Weave's is awaited once nobody else wants it.
const LATE_ANSWER: Duration = Duration::from_secs(60);
const POLL_PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));

/// What an agent can be relied on for.
#[derive(Clone, Copy)]
pub(super) enum Callee {
    /// It ends a task at the chain's deadline, and can cancel it by the key of its send.
    Weave {
        deadline: Option<Timestamp>,
    },
    Other,
}

struct Adopted {
    parent: Run,
    child: Child,
    share: Option<Arc<Share>>,
    /// Whether no earlier send can have started it.
    is_new: bool,
}

impl OutboundGuard {
    pub(super) async fn send_to(
        &self,
        callee: Callee,
        remote: &Remote,
        call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        let child = self.options.child.as_deref().filter(|_| request.task_id().is_none());
        let Some((parent_task, child)) = self.options.parent_task.as_ref().zip(child) else {
            return send_with(self.options.share.as_deref(), remote, call, request).await;
        };
        let (parent, mut child) = (parent_task.run.clone(), child.clone());
        if let Callee::Weave { deadline } = callee {
            child.deadline = deadline;
        }
        let is_new = parent.adopt(&child).await.map_err(unrecorded)?;
        let adopted = Adopted { parent, child, share: self.options.share.clone(), is_new };
        match callee {
            Callee::Weave { .. } => Box::pin(adopted.send(remote.clone(), call, request)).await,
            Callee::Other => Box::pin(adopted.send_for_its_name(remote, call, request)).await,
        }
    }
}

impl Adopted {
    /// Only its ID is sure to cancel this child. So the ID is asked for at once, even by a blocking send, and is
    /// saved even if the parent is dropped meanwhile.
    async fn send_for_its_name(
        self,
        remote: &Remote,
        call: Call<()>,
        mut request: Request,
    ) -> Result<Response, Error> {
        let mut blocking = None;
        if let Request::SendMessage(send) = &mut request
            && !std::mem::replace(&mut send.configuration.return_immediately, true)
        {
            blocking = Some(send.configuration.history_length);
        }
        let (parent, sending) = (self.parent.clone(), self.send(remote.clone(), call, request));
        match (seen_through(Some(&parent), LATE_ANSWER, sending).await?, blocking) {
            (Response::Reply(Reply::Task(task)), Some(history_length)) => {
                let task = settled(&Client::new(remote.clone()), task, history_length).await?;
                Ok(Response::Reply(Reply::Task(task)))
            }
            (response, _) => Ok(response),
        }
    }

    async fn send(self, remote: Remote, call: Call<()>, request: Request) -> Result<Response, Error> {
        match send_with(self.share.as_deref(), &remote, call, request).await {
            Ok(Response::Stream(mut events)) => {
                let first = events.next().await;
                match &first {
                    Some(Ok(event)) if matches!(event.update, Update::Message(_)) => self.forget().await,
                    Some(Ok(event)) => self.note(event.update.task_id(), event.update.state()).await?,
                    Some(Err(error)) => self.note_failure(error).await,
                    None => {}
                }
                Ok(Response::Stream(stream::iter(first).chain(events).boxed()))
            }
            Ok(Response::Reply(Reply::Task(task))) => {
                self.note(Some(&task.id), Some(task.status.state)).await?;
                Ok(Response::Reply(Reply::Task(task)))
            }
            Ok(direct) => {
                self.forget().await;
                Ok(direct)
            }
            Err(error) => {
                self.note_failure(&error).await;
                Err(error)
            }
        }
    }

    async fn note(mut self, task: Option<&TaskId>, state: Option<TaskState>) -> Result<(), Error> {
        if state.is_some_and(TaskState::is_terminal) {
            self.forget().await;
            return Ok(());
        }
        self.child.task = task.cloned().unwrap_or_default();
        self.parent.name_child(&self.child).await.map_err(unrecorded)
    }

    async fn note_failure(self, error: &Error) {
        if self.is_new && started_nothing(error) {
            self.forget().await;
        }
    }

    /// If this fails, the parent's end only cancels a task that is not running.
    async fn forget(self) {
        self.parent.disown(&self.child).await.ok();
    }
}

/// Awaits `sending`, which goes on for `grace` more if that wait is dropped. A drain of `parent`'s agent waits for it.
pub(super) async fn seen_through(
    parent: Option<&Run>,
    grace: Duration,
    sending: impl Future<Output = Result<Response, Error>> + Send + 'static,
) -> Result<Response, Error> {
    let (mut answer, answered) = oneshot::channel();
    let work = async move {
        let unwanted = async {
            answer.closed().await;
            sleep(grace).await;
        };
        let response = tokio::select! { response = sending => response, () = unwanted => return };
        answer.send(response).ok();
    };
    match parent {
        Some(parent) => parent.shielded(work),
        None => tokio::spawn(work),
    };
    answered.await.map_err(Error::internal)?
}

/// Hands a send to the connection. From here on, the child's budget may be spent.
async fn send_with(
    share: Option<&Share>,
    remote: &Remote,
    call: Call<()>,
    send: Request,
) -> Result<Response, Error> {
    match share {
        Some(share) => share.carry(remote.handle(call, send)).await,
        None => remote.handle(call, send).await,
    }
}

/// The task as a blocking send would have given it.
pub(super) async fn settled(
    client: &Client,
    mut task: Task,
    history_length: Option<i32>,
) -> Result<Task, Error> {
    let mut get = GetTask::from(task.id.clone());
    get.history_length = history_length;
    let (mut pause, mut outage) = (POLL_PAUSES.0, Outage::default());
    while !task.status.state.is_settled() {
        sleep(pause).await;
        pause = (pause * 3 / 2).min(POLL_PAUSES.1);
        match client.get_task(get.clone()).await {
            Ok(now) => (task, outage) = (now, Outage::default()),
            // The send has been acted on, so the error must not invite a repeat.
            Err(error) => (outage.pause(error).await)
                .map_err(|error| Error::new(ErrorKind::ConnectionLost, error.message()).with_source(error))?,
        }
    }
    Ok(task)
}

fn unrecorded(error: RunError) -> Error {
    Error::new(ErrorKind::Internal, format!("the call could not be recorded: {error}")).with_source(error)
}
