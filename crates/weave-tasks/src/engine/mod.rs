mod announce;
mod approvals;
mod attend;
mod cancel;
mod create;
mod deliver;
mod list;
mod obstacles;
mod operate;
mod push;
mod replay;
mod send;
mod slots;
mod steps;
mod stream;
mod supervise;
mod unsaved;
mod upkeep;
mod withheld;

use std::{
    sync::{Arc, atomic::AtomicUsize},
    task::Poll,
    time::Duration,
};

use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weave_a2a::{
    Call, Error, ErrorKind, Handler, Message, Request, Response, Task, TaskId, TaskState, async_trait,
};

use self::slots::Slots;
pub use self::{
    approvals::{StoredApproval, Tally},
    replay::{Misfit, ReplayReport},
    steps::{StepLog, StepRecord},
};
use crate::{
    Caller, Executor, Limits, Origin, TaskLog,
    log::entry::{Entry, Record},
    signals::Signals,
    tasks::{Tasks, Wanted},
};

/// In a drain, a durable task that ends this soon saves its caller a reconnection.
const BEFORE_HANDOVER: Duration = Duration::from_secs(1);
/// Once halted, work has only its last write left, which a stalled store must not hold up for ever.
const LAST_WRITES: Duration = Duration::from_secs(3);

/// Answers A2A's task operations by running an [`Executor`] over a [`TaskLog`].
///
/// Several engines may share one log. Each serves every task, and each task runs under one's lease.
pub struct Engine<E>(Arc<Shared<E>>);

struct Shared<E> {
    executor: E,
    tasks: Arc<Tasks>,
    slots: Slots,
    /// Our name in leases. It dies with this engine.
    runner: Arc<str>,
    /// Cancelled once we have tried to register; a lease under an unknown name looks lapsed.
    registered: CancellationToken,
    /// Cancelled when work that another engine can take over should be left to it.
    handing_over: CancellationToken,
    /// Cancelled when new tasks are refused.
    closed: CancellationToken,
    /// The runs that no other engine could take over.
    pinned: TaskTracker,
    /// From when there is room for one more try of a cancel.
    cancels_free_from: parking_lot::Mutex<weave_a2a::Timestamp>,
    /// How many tasks were held at the last look.
    held: AtomicUsize,
}

impl<E: Executor> Engine<E> {
    /// An engine that takes work at once, what the log holds too, and runs until it is drained or halted.
    /// It needs a Tokio runtime.
    pub fn new(executor: E, log: Arc<dyn TaskLog>, limits: Limits) -> Self {
        let engine = Self::idle(executor, log, limits);
        tokio::spawn(engine.clone().keep_up());
        engine
    }

    /// An engine that does nothing by itself.
    fn idle(executor: E, log: Arc<dyn TaskLog>, limits: Limits) -> Self {
        let (halted, watcher) = (CancellationToken::new(), executor.state_watcher());
        Self(Arc::new(Shared {
            held: AtomicUsize::new(0),
            executor,
            slots: Slots::new(&limits),
            runner: TaskId::generate().as_str().into(),
            registered: CancellationToken::new(),
            handing_over: halted.child_token(),
            closed: halted.child_token(),
            pinned: TaskTracker::new(),
            cancels_free_from: Default::default(),
            tasks: Arc::new(Tasks {
                log,
                limits,
                signals: Signals::default(),
                draining: halted.child_token(),
                halted,
                work: TaskTracker::new(),
                condition: Default::default(),
                is_store_failing: Default::default(),
                doubted: Default::default(),
                backlog: Default::default(),
                usage: Default::default(),
                watcher,
            }),
        }))
    }

    /// How one of `owner`'s tasks began, for whoever must decide on a later operation.
    pub async fn origin(&self, owner: &str, task: &TaskId) -> Result<Origin, Error> {
        let action = self.0.tasks.head(owner, task).await?.action.clone();
        let first = self.0.tasks.log.read(owner, task, 0, 1).await?.and_then(|mut entries| entries.pop());
        match Entry::decode(&first.ok_or_else(Error::task_not_found)?)? {
            Entry { record: Record::Message(message), memo, .. } => {
                Ok(Origin { task: task.clone(), owner: owner.into(), action, message, memo })
            }
            _ => Err(Error::internal("a task has no first message")),
        }
    }

    /// The task that took a message under one of `owner`'s idempotency keys.
    pub async fn task_of_key(&self, owner: &str, key: &str) -> Result<Option<TaskId>, Error> {
        Ok(self.0.tasks.log.claim(owner, key).await?.map(|claim| claim.task))
    }

    /// What has lately gone wrong with the store, if anything.
    pub fn health(&self) -> Result<(), String> {
        self.0.tasks.condition.lock().health()
    }

    /// Whether more writes wait for the store than its next commit can take.
    pub fn is_behind(&self) -> bool {
        self.0.tasks.backlog.is_long()
    }

    /// How many tasks count against the limit on running ones now.
    pub fn running(&self) -> usize {
        self.0.slots.taken()
    }

    /// Begins to stop, and waits for the tasks that no other engine could take over. True if there were any.
    ///
    /// Until [`drain`](Self::drain) new tasks are still taken, since those that run may need them. Nothing
    /// parked wakes any more, and a task that is not durable fails if it waits.
    pub async fn settle(&self) -> bool {
        let pinned = &self.0.pinned;
        self.0.tasks.draining.cancel();
        pinned.close();
        let was_busy = !pinned.is_empty();
        pinned.wait().await;
        was_busy
    }

    /// Takes no new tasks, and gives running ones `grace` to end. On a persistent store, durable ones are
    /// left to the next engine as soon as no step of theirs is in flight. The rest fail with the reason.
    pub async fn drain(&self, grace: Duration) {
        let (tasks, work) = (&self.0.tasks, &self.0.tasks.work);
        self.0.closed.cancel();
        tasks.draining.cancel();
        work.close();
        timeout(grace.min(BEFORE_HANDOVER), work.wait()).await.ok();
        if tasks.log.is_persistent() {
            self.0.handing_over.cancel();
        }
        timeout(grace.saturating_sub(BEFORE_HANDOVER), work.wait()).await.ok();
        self.halt();
        timeout(LAST_WRITES, work.wait()).await.ok();
        timeout(LAST_WRITES, tasks.log.renew(&self.0.runner, Duration::ZERO)).await.ok();
    }

    /// Stops all work now, without waiting for it to be handed over or marked as failed.
    pub fn halt(&self) {
        self.0.tasks.halted.cancel();
    }

    /// Cancels one of `owner`'s tasks. `reason` is its last status message.
    pub async fn cancel(&self, owner: &str, task: &TaskId, reason: Option<Message>) -> Result<Task, Error> {
        let (engine, owner, task) = (self.clone(), owner.to_owned(), task.clone());
        self.to_completion(async move {
            let tasks = &engine.0.tasks;
            loop {
                let head = tasks.head(&owner, &task).await?;
                if head.state.is_terminal() {
                    return Err(Error::new(
                        ErrorKind::TaskNotCancelable,
                        format!("the task is {}", head.state),
                    ));
                }
                let write =
                    head.appending([Record::status(&head, TaskState::Canceled, reason.clone()).into()])?;
                if let Some(head) = engine.commit(write).await? {
                    return tasks.task(&head, Wanted::with_history(None)).await;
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
        // Work that need not wait is done here, which saves a trip through the scheduler.
        let (mut work, _tracked) = (Box::pin(work), self.0.tasks.work.token());
        match futures::poll!(&mut work) {
            Poll::Ready(done) => done,
            Poll::Pending => self.0.tasks.work.spawn(work).await.map_err(Error::internal)?,
        }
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
                let head = tasks.head(owner, &get.id).await?;
                tasks.task(&head, Wanted::with_history(get.history_length)).await.map(Response::Task)
            }
            Request::ListTasks(list) => self.list(owner, list).await.map(Response::Tasks),
            Request::CancelTask(cancel) => self.cancel(owner, &cancel.id, None).await.map(Response::Task),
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
