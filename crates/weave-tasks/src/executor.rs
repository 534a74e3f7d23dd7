use weave_a2a::{Artifact, Message, TaskState, async_trait};

use crate::{Run, Webhooks};

/// Who makes a request, as far as the engine needs to know.
pub trait Caller: Send + Sync + 'static {
    /// Callers with the same owner share tasks. To any other, those tasks do not exist.
    fn owner(&self) -> &str;

    /// A label for a task that this caller starts, which [`Origin`](crate::Origin) gives back.
    fn action(&self) -> &str {
        ""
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

    /// How to post push notifications. With `None` the engine refuses their configs.
    fn webhooks(&self) -> Option<&dyn Webhooks> {
        None
    }

    /// Answers a message directly, so that no task is made.
    fn reply(&self, _caller: &Self::Caller, _message: &Message) -> Option<Message> {
        None
    }
}

/// How a task ends.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub(crate) state: TaskState,
    pub(crate) message: Option<Message>,
    pub(crate) artifact: Option<Artifact>,
}

impl Outcome {
    /// The work is done.
    pub fn completed() -> Self {
        Self { state: TaskState::Completed, message: None, artifact: None }
    }

    /// The work went wrong. The caller reads `reason`.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self { state: TaskState::Failed, message: Some(Message::agent(reason.into())), artifact: None }
    }

    /// The agent declines the work. The caller reads `reason`.
    pub fn rejected(reason: impl Into<String>) -> Self {
        Self { state: TaskState::Rejected, ..Self::failed(reason) }
    }

    /// Adds a last artifact, saved in one write with the final status. It replaces any with its ID.
    pub fn with_artifact(mut self, artifact: Artifact) -> Self {
        self.artifact = Some(artifact);
        self
    }
}
