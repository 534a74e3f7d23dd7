use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::{Artifact, Error, Message, Metadata, TaskState, TaskStatus, Timestamp, async_trait};

use crate::{Child, Origin, Run, Webhooks, log::Head};

/// Who makes a request, as far as the engine needs to know.
pub trait Caller: Send + Sync + 'static {
    /// Callers with the same owner share tasks. To any other, those tasks do not exist.
    fn owner(&self) -> &str;

    /// A label for a task that this caller starts, which [`Origin`](crate::Origin) gives back.
    fn action(&self) -> &str {
        ""
    }

    /// Whether a task that this caller starts is journaled, and runs again after an interruption or a long wait.
    fn is_durable(&self) -> bool {
        false
    }

    /// How long such a task may take, waits and restarts included.
    fn time_limit(&self) -> Option<Duration> {
        None
    }

    /// What [`Executor::readmit`] needs to know of this caller beside its owner.
    fn memo(&self) -> Value {
        Value::Null
    }

    /// What to store with this caller's message to an existing task, for the executor alone.
    #[doc(hidden)]
    fn follow_up_memo(&self) -> Value {
        Value::Null
    }

    /// A short text for [`Head::label`]. Unlike the memo, it is saved again with each write.
    #[doc(hidden)]
    fn label(&self) -> Option<String> {
        None
    }

    /// A fresh credential that comes with this caller's message to an existing task.
    #[doc(hidden)]
    fn renewal(&self) -> Option<Renewal> {
        None
    }
}

impl Caller for String {
    fn owner(&self) -> &str {
        self
    }
}

/// The work behind tasks.
#[async_trait]
pub trait Executor: Send + Sync + 'static {
    /// What the engine demands with each request.
    type Caller: Caller;

    /// Does one task. The future is dropped if the task is canceled; a panic fails the task.
    async fn execute(&self, caller: Self::Caller, run: Run) -> Outcome;

    /// Makes the caller anew for a durable task that is about to run again, if it still may.
    async fn readmit(&self, _owner: &str, _origin: &Origin) -> Readmission<Self::Caller> {
        Readmission::Refused(Outcome::failed("the agent cannot resume tasks"))
    }

    /// Whether a task may go on after a timer or an approval. A message has passed its own check.
    async fn may_go_on(&self, _owner: &str, _origin: &Origin) -> Readmission<()> {
        Readmission::Admitted(())
    }

    /// Cancels a child that one of `owner`'s tasks [adopted](Run::adopt). After an error it is tried again.
    #[doc(hidden)]
    async fn cancel_child(&self, _owner: &str, _origin: &Origin, _child: &Child) -> Result<(), Error> {
        Ok(())
    }

    /// How to post push notifications. With `None` the engine refuses their configs.
    fn webhooks(&self) -> Option<&dyn Webhooks> {
        None
    }

    /// Tries once, within a bounded time, to deliver what was given to [`Run::announce`].
    #[doc(hidden)]
    async fn announce(&self, _body: &str) -> crate::Delivery {
        crate::Delivery::Done
    }

    /// Answers a message directly, so that no task is made.
    fn reply(&self, _caller: &Self::Caller, _message: &Message) -> Option<Message> {
        None
    }

    /// The span in which everything that is done for a task is logged.
    #[doc(hidden)]
    fn span(&self, task: &Head) -> tracing::Span {
        tracing::info_span!("task", task_id = %task.id(), action = task.action())
    }

    /// Who is told of the states that this engine saves. It is asked for once.
    #[doc(hidden)]
    fn state_watcher(&self) -> Option<Arc<dyn StateWatcher>> {
        None
    }
}

/// Hears of each new state of a task, after it is saved and before it is published.
#[doc(hidden)]
pub trait StateWatcher: Send + Sync + 'static {
    /// `before` is `None` for a new task. This must not block.
    fn saved(&self, task: &Head, before: Option<TaskState>);
}

/// Whether a durable task may run again.
#[derive(Debug)]
#[non_exhaustive]
pub enum Readmission<C> {
    /// Yes, for this caller.
    Admitted(C),
    /// No: it ends so.
    Refused(Outcome),
    /// That cannot be said now. The engine asks again shortly.
    Later,
}

/// What ends a [wait for a renewal](crate::Step::await_renewal).
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Renewal {
    pub(crate) credential: Arc<Value>,
    pub(crate) expires_at: Timestamp,
    #[serde(skip)]
    pub(crate) is_whole_message: bool,
}

impl Renewal {
    /// A credential that lasts until `expires_at`.
    pub fn new(credential: Value, expires_at: Timestamp) -> Self {
        Self { credential: Arc::new(credential), expires_at, is_whole_message: false }
    }

    /// Says that the message only carries the credential, so that it is not stored or given to the executor.
    pub fn alone(self) -> Self {
        Self { is_whole_message: true, ..self }
    }
}

impl std::fmt::Debug for Renewal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Renewal").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}

/// How a task ends.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub(crate) state: TaskState,
    pub(crate) message: Option<Box<Message>>,
    pub(crate) artifact: Option<Box<Artifact>>,
    /// Of the last status event.
    pub(crate) metadata: Metadata,
}

impl Outcome {
    /// The work is done.
    pub fn completed() -> Self {
        Self { state: TaskState::Completed, message: None, artifact: None, metadata: Metadata::default() }
    }

    /// The state in which the task ends.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// The work went wrong. The caller reads `reason`.
    pub fn failed(reason: impl Into<String>) -> Self {
        let message = Message::agent(reason.into());
        Self { state: TaskState::Failed, message: Some(message.into()), ..Self::completed() }
    }

    /// The agent declines the work. The caller reads `reason`.
    pub fn rejected(reason: impl Into<String>) -> Self {
        Self { state: TaskState::Rejected, ..Self::failed(reason) }
    }

    /// As a task elsewhere ended. A state that is no end counts as a failure.
    #[doc(hidden)]
    pub fn mirroring(TaskStatus { state, message, .. }: TaskStatus, metadata: Metadata) -> Self {
        let state = if state.is_terminal() { state } else { TaskState::Failed };
        Self { state, message: message.map(Box::new), artifact: None, metadata }
    }

    /// Adds a last artifact, saved in one write with the final status. It replaces any with its ID.
    pub fn with_artifact(mut self, artifact: Artifact) -> Self {
        self.artifact = Some(Box::new(artifact));
        self
    }
}
