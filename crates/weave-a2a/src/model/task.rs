use std::fmt;

use serde_json::Value;

use crate::{
    ArtifactUpdate, ContextId, Message, Metadata, Part, TaskId, Timestamp, Update,
    json::{enumeration, plainly_optional, record},
};

enumeration! {
    /// Where a task stands.
    pub enum TaskState {
        /// Unknown.
        #[default]
        Unspecified = 0 as "TASK_STATE_UNSPECIFIED",
        /// Accepted, not yet started.
        Submitted = 1 as "TASK_STATE_SUBMITTED",
        /// Under way.
        Working = 2 as "TASK_STATE_WORKING",
        /// Ended well.
        Completed = 3 as "TASK_STATE_COMPLETED",
        /// Ended with an error.
        Failed = 4 as "TASK_STATE_FAILED",
        /// Ended at the caller's wish.
        Canceled = 5 as "TASK_STATE_CANCELED",
        /// Waits for the caller's next message.
        InputRequired = 6 as "TASK_STATE_INPUT_REQUIRED",
        /// The agent declined it.
        Rejected = 7 as "TASK_STATE_REJECTED",
        /// Waits for a credential or an approval.
        AuthRequired = 8 as "TASK_STATE_AUTH_REQUIRED",
    }
}

impl TaskState {
    /// Whether the task has ended and takes nothing further.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task waits for someone.
    pub fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether a blocking send returns in this state.
    pub fn is_settled(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }
}

/// The name without its prefix, such as `WORKING`.
impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str().trim_start_matches("TASK_STATE_"))
    }
}

plainly_optional!(TaskState);

record! {
    /// A state, with when and why the task entered it.
    pub struct TaskStatus {
        always {
            /// The state.
            state: TaskState,
        }
        when_set {
            /// What the agent says about it.
            message: Option<Message>,
            /// When it began.
            timestamp: Option<Timestamp>,
        }
    }
}

impl TaskStatus {
    /// A status that begins now.
    pub fn new(state: TaskState, message: Option<Message>) -> Self {
        Self { state, message, timestamp: Some(Timestamp::now()) }
    }

    /// The text of its message, or empty.
    pub fn text(&self) -> String {
        self.message.as_ref().map(Message::text).unwrap_or_default()
    }
}

record! {
    /// A result of a task.
    pub struct Artifact {
        always {
            /// Unique within the task.
            #[serde(alias = "artifact_id")]
            artifact_id: String,
            /// Its content.
            parts: Vec<Part>,
        }
        when_set {
            /// A name for people.
            name: String,
            /// A description for people.
            description: String,
            /// Free-form members.
            metadata: Metadata,
            /// URIs of the extensions that contributed to it.
            extensions: Vec<String>,
        }
    }
}

impl Artifact {
    /// An artifact with one part.
    pub fn new(id: impl Into<String>, part: impl Into<Part>) -> Self {
        Self { artifact_id: id.into(), parts: vec![part.into()], ..Self::default() }
    }

    /// Adds a later chunk: its parts, and whatever else it sets.
    pub fn append(&mut self, chunk: Self) {
        self.parts.extend(chunk.parts);
        self.metadata.extend(serde_json::Map::from(chunk.metadata));
        for uri in chunk.extensions {
            if !self.extensions.contains(&uri) {
                self.extensions.push(uri);
            }
        }
        for (ours, new) in [(&mut self.name, chunk.name), (&mut self.description, chunk.description)] {
            if !new.is_empty() {
                *ours = new;
            }
        }
    }

    /// Its text parts joined with nothing, since each is a chunk of one text.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::text).collect()
    }

    /// Its first data part, else its text.
    pub fn value(&self) -> Value {
        self.parts.iter().find_map(Part::data).unwrap_or_else(|| self.text().into())
    }
}

record! {
    /// A unit of work, as it stands.
    pub struct Task {
        always {
            /// Its ID.
            id: TaskId,
            /// The conversation that it belongs to.
            #[serde(alias = "context_id")]
            context_id: ContextId,
            /// Where it stands.
            status: TaskStatus,
        }
        when_set {
            /// Its results so far.
            artifacts: Vec<Artifact>,
            /// Its messages, oldest first.
            history: Vec<Message>,
            /// Free-form members.
            metadata: Metadata,
        }
    }
}

impl Task {
    /// A task with no results or history yet.
    pub fn new(id: TaskId, context_id: ContextId, status: TaskStatus) -> Self {
        Self { id, context_id, status, ..Self::default() }
    }

    /// Brings the task up to date with one event of its stream. A status event's metadata is merged into the
    /// task's, as in the official SDKs.
    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Task(task) => *self = task,
            Update::Message(message) => self.history.push(message),
            Update::StatusUpdate(update) => {
                self.history.extend(update.status.message.clone());
                self.status = update.status;
                self.metadata.extend(serde_json::Map::from(update.metadata));
            }
            Update::ArtifactUpdate(ArtifactUpdate { artifact, append, .. }) => {
                match self.artifacts.iter_mut().rfind(|known| known.artifact_id == artifact.artifact_id) {
                    Some(known) if append => known.append(artifact),
                    Some(known) => *known = artifact,
                    None => self.artifacts.push(artifact),
                }
            }
        }
    }

    /// Keeps at most the latest `length` messages; `None` keeps all.
    pub fn with_history_length(mut self, length: Option<i32>) -> Self {
        if let Some(length) = length {
            self.history.drain(..self.history.len().saturating_sub(length.try_into().unwrap_or(0)));
        }
        self
    }
}

/// [Applies](Task::apply) each update in turn.
impl Extend<Update> for Task {
    fn extend<I: IntoIterator<Item = Update>>(&mut self, updates: I) {
        updates.into_iter().for_each(|update| self.apply(update));
    }
}
