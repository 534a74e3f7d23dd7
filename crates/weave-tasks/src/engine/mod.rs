mod deliver;
mod list;
mod push;
mod send;
mod slots;
mod stream;
mod supervise;

use std::{sync::Arc, time::Duration};

use dashmap::DashSet;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weave_a2a::{
    Call, Error, ErrorKind, Handler, Message, Request, Response, Task, TaskId, TaskState, async_trait,
};

use self::slots::Slots;
use crate::{Caller, Executor, Limits, TaskLog, record::Record, signals::Signals, tasks::Tasks};

/// Answers A2A's task operations by running an [`Executor`] over a [`TaskLog`].
pub struct Engine<E>(Arc<Shared<E>>);

struct Shared<E> {
    executor: E,
    tasks: Arc<Tasks>,
    slots: Slots,
    /// The webhooks that are being delivered to, by task and config.
    delivering: DashSet<(TaskId, String)>,
    /// Everything that must finish although its request is dropped.
    work: TaskTracker,
    /// Cancelled when the time to drain is up.
    halted: CancellationToken,
}

/// How a task began.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Origin {
    /// The [`Caller::action`] that it was started under.
    pub action: Arc<str>,
    /// Its first message.
    pub message: Message,
}

impl<E: Executor> Engine<E> {
    /// An engine that takes work at once.
    pub fn new(executor: E, log: Arc<dyn TaskLog>, limits: Limits) -> Self {
        Self(Arc::new(Shared {
            executor,
            slots: Slots::new(&limits),
            delivering: DashSet::new(),
            tasks: Arc::new(Tasks {
                log,
                limits,
                signals: Signals::default(),
                draining: CancellationToken::new(),
            }),
            work: TaskTracker::new(),
            halted: CancellationToken::new(),
        }))
    }

    /// How one of `owner`'s tasks began, for whoever must decide on a later operation.
    pub async fn origin(&self, owner: &str, task: &TaskId) -> Result<Origin, Error> {
        let head = self.0.tasks.head(owner, task).await?;
        let action = head.action.clone();
        let (task, _) = self.0.tasks.cursor(head, 0).snapshot(1).await?;
        let message =
            task.history.into_iter().next().ok_or_else(|| Error::internal("a task has no first message"))?;
        Ok(Origin { action, message })
    }

    /// Takes no new tasks, and gives running ones `grace` to end. The rest fail with the reason.
    pub async fn drain(&self, grace: Duration) {
        self.0.tasks.draining.cancel();
        self.0.work.close();
        if tokio::time::timeout(grace, self.0.work.wait()).await.is_err() {
            self.0.halted.cancel();
            self.0.work.wait().await;
        }
    }

    /// Stops all work now, without waiting for it to be marked as failed.
    pub fn halt(&self) {
        self.0.tasks.draining.cancel();
        self.0.halted.cancel();
    }

    async fn cancel(&self, owner: &str, task: &TaskId) -> Result<Task, Error> {
        let (tasks, owner, task) = (self.0.tasks.clone(), owner.to_owned(), task.clone());
        self.to_completion(async move {
            loop {
                let head = tasks.head(&owner, &task).await?;
                if head.state.is_terminal() {
                    return Err(Error::new(
                        ErrorKind::TaskNotCancelable,
                        format!("the task is {}", head.state),
                    ));
                }
                let write = head.appending(vec![Record::status(&head, TaskState::Canceled, None)])?;
                if let Some(head) = tasks.commit(write).await? {
                    return tasks.task(head).await;
                }
            }
        })
        .await
    }

    /// A request may be dropped at any await. A write that it began must still be published and acted on.
    async fn to_completion<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.0.work.spawn(work).await.map_err(Error::internal)?
    }
}

#[async_trait]
impl<E: Executor> Handler<E::Caller> for Engine<E> {
    async fn handle(&self, call: Call<E::Caller>, request: Request) -> Result<Response, Error> {
        request.validate()?;
        let tasks = &self.0.tasks;
        let owner = call.caller.owner();
        match request {
            Request::SendMessage(send) => self.send(call, send).await.map(Response::Reply),
            Request::SendStreamingMessage(send) => {
                self.send_streaming(call, send).await.map(Response::Stream)
            }
            Request::GetTask(get) => {
                let task = tasks.task(tasks.head(owner, &get.id).await?).await?;
                Ok(Response::Task(task.with_history_length(get.history_length)))
            }
            Request::ListTasks(list) => list::list(tasks, owner, list).await.map(Response::Tasks),
            Request::CancelTask(cancel) => self.cancel(owner, &cancel.id).await.map(Response::Task),
            Request::SubscribeToTask(subscribe) => {
                let head = tasks.head(owner, &subscribe.id).await?;
                stream::subscribe(tasks, head, call.last_event_id).await.map(Response::Stream)
            }
            Request::CreatePushConfig(config) => {
                self.create_push_config(owner, config, call.is_v0_3).await.map(Response::PushConfig)
            }
            Request::GetPushConfig(name) => self.get_push_config(owner, name).await.map(Response::PushConfig),
            Request::ListPushConfigs(list) => {
                self.list_push_configs(owner, list).await.map(Response::PushConfigs)
            }
            Request::DeletePushConfig(name) => {
                self.delete_push_config(owner, name).await.map(|()| Response::Empty)
            }
            other => Err(Error::unsupported(&other)),
        }
    }
}

impl<E> Clone for Engine<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> std::fmt::Debug for Engine<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("limits", &self.0.tasks.limits).finish_non_exhaustive()
    }
}
