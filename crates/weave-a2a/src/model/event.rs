use serde::{Deserialize, Serialize};

use crate::{Artifact, ContextId, Message, Metadata, Task, TaskId, TaskState, TaskStatus, json::record};

/// The answer to a send.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "OneOf")]
#[non_exhaustive]
pub enum Reply {
    /// The task that the message started or continued.
    Task(Task),
    /// A direct answer, with no task.
    Message(Message),
}

impl Reply {
    /// The task, unless the answer was direct.
    pub fn into_task(self) -> Option<Task> {
        match self {
            Self::Task(task) => Some(task),
            Self::Message(_) => None,
        }
    }
}

/// One item of a stream.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Its place in the task's stream, if the server numbers events. A subscription can resume after it.
    pub sequence: Option<u64>,
    /// What happened.
    pub update: Update,
}

impl Event {
    /// An event with or without a number.
    pub fn new(sequence: Option<u64>, update: Update) -> Self {
        Self { sequence, update }
    }
}

/// What a stream reports: the protocol's `StreamResponse`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "OneOf")]
#[non_exhaustive]
pub enum Update {
    /// The whole task as it stands.
    Task(Task),
    /// A direct answer.
    Message(Message),
    /// A new status.
    StatusUpdate(StatusUpdate),
    /// A new artifact, or more of one.
    ArtifactUpdate(ArtifactUpdate),
}

impl Update {
    /// The task that it is about.
    pub fn task_id(&self) -> Option<&TaskId> {
        match self {
            Self::Task(task) => Some(&task.id),
            Self::Message(message) => message.task_id.as_ref(),
            Self::StatusUpdate(update) => Some(&update.task_id),
            Self::ArtifactUpdate(update) => Some(&update.task_id),
        }
    }

    /// The context that it names, if any.
    pub fn context_id(&self) -> Option<&ContextId> {
        let context = match self {
            Self::Task(task) => &task.context_id,
            Self::Message(message) => message.context_id.as_ref()?,
            Self::StatusUpdate(update) => &update.context_id,
            Self::ArtifactUpdate(update) => &update.context_id,
        };
        Some(context).filter(|context| !context.as_str().is_empty())
    }

    /// The state that it reports.
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Task(Task { status, .. }) | Self::StatusUpdate(StatusUpdate { status, .. }) => {
                Some(status.state)
            }
            Self::Message(_) | Self::ArtifactUpdate(_) => None,
        }
    }
}

record! {
    /// A task entered a status.
    pub struct StatusUpdate {
        always {
            /// The task.
            #[serde(alias = "task_id")]
            task_id: TaskId,
            /// Its conversation.
            #[serde(alias = "context_id")]
            context_id: ContextId,
            /// The new status.
            status: TaskStatus,
        }
        when_set {
            /// Free-form members.
            metadata: Metadata,
        }
    }
}

impl StatusUpdate {
    /// An update with no metadata.
    pub fn new(task_id: TaskId, context_id: ContextId, status: TaskStatus) -> Self {
        Self { task_id, context_id, status, metadata: Metadata::default() }
    }
}

record! {
    /// A task made an artifact or a chunk of one.
    pub struct ArtifactUpdate {
        always {
            /// The task.
            #[serde(alias = "task_id")]
            task_id: TaskId,
            /// Its conversation.
            #[serde(alias = "context_id")]
            context_id: ContextId,
            /// The artifact or chunk.
            artifact: Artifact,
        }
        when_set {
            /// Whether the parts follow those of the artifact with the same ID.
            append: bool,
            /// Whether the artifact is now whole.
            #[serde(alias = "last_chunk")]
            last_chunk: bool,
            /// Free-form members.
            metadata: Metadata,
        }
    }
}

impl ArtifactUpdate {
    /// An update that starts an artifact.
    pub fn new(task_id: TaskId, context_id: ContextId, artifact: Artifact) -> Self {
        Self { task_id, context_id, artifact, ..Self::default() }
    }
}

/// A oneof is read as a struct, so that unknown and null members beside the chosen one are ignored.
#[derive(Deserialize)]
struct OneOf {
    task: Option<Task>,
    message: Option<Message>,
    #[serde(alias = "statusUpdate")]
    status_update: Option<StatusUpdate>,
    #[serde(alias = "artifactUpdate")]
    artifact_update: Option<ArtifactUpdate>,
}

impl TryFrom<OneOf> for Update {
    type Error = &'static str;

    fn try_from(members: OneOf) -> Result<Self, Self::Error> {
        match (members.task, members.message, members.status_update, members.artifact_update) {
            (Some(task), None, None, None) => Ok(Self::Task(task)),
            (None, Some(message), None, None) => Ok(Self::Message(message)),
            (None, None, Some(update), None) => Ok(Self::StatusUpdate(update)),
            (None, None, None, Some(update)) => Ok(Self::ArtifactUpdate(update)),
            _ => Err("expected exactly one of task, message, statusUpdate and artifactUpdate"),
        }
    }
}

impl TryFrom<OneOf> for Reply {
    type Error = &'static str;

    fn try_from(members: OneOf) -> Result<Self, Self::Error> {
        match members.try_into() {
            Ok(Update::Task(task)) => Ok(Self::Task(task)),
            Ok(Update::Message(message)) => Ok(Self::Message(message)),
            _ => Err("expected exactly one of task and message"),
        }
    }
}
