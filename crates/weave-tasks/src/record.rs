//! What the entries of a task's log say.

use serde::{Deserialize, Serialize};
use weave_a2a::{
    Artifact, ArtifactUpdate, Message, Role, StatusUpdate, Task, TaskState, TaskStatus, Timestamp, Update,
};

use crate::{
    StoreError,
    log::{Head, Write},
};

/// One entry of the log.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The number of the latest stream event so far. Callers see these, so they have no gaps.
    pub(crate) sequence: u64,
    pub(crate) record: Record,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    /// From the caller.
    Message(Message),
    Status(TaskStatus),
    Artifact {
        artifact: Artifact,
        append: bool,
        last_chunk: bool,
    },
}

impl Entry {
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        serde_json::from_slice(bytes).map_err(|error| StoreError::Corrupt(error.into()))
    }
}

impl Record {
    pub(crate) fn status(head: &Head, state: TaskState, message: Option<Message>) -> Self {
        let message = message.map(|mut message| {
            message.role = Role::Agent;
            message.with_task(head.id.clone()).with_context(head.context.clone())
        });
        Self::Status(TaskStatus::new(state, message))
    }

    /// Whether streams carry it.
    pub(crate) fn is_event(&self) -> bool {
        matches!(self, Self::Status(_) | Self::Artifact { .. })
    }

    /// Whether any reader could parse it back.
    pub(crate) fn is_within_depth_limit(&self) -> bool {
        let (parts, metadata) = match self {
            Self::Message(message) | Self::Status(TaskStatus { message: Some(message), .. }) => {
                (&message.parts, &message.metadata)
            }
            Self::Artifact { artifact, .. } => (&artifact.parts, &artifact.metadata),
            Self::Status(_) => return true,
        };
        metadata.is_within_depth_limit() && parts.iter().all(|part| part.is_within_depth_limit())
    }

    pub(crate) fn into_update(self, head: &Head) -> Update {
        let (task, context) = (head.id.clone(), head.context.clone());
        match self {
            Self::Message(message) => Update::Message(message),
            Self::Status(status) => Update::StatusUpdate(StatusUpdate::new(task, context, status)),
            Self::Artifact { artifact, append, last_chunk } => {
                let mut update = ArtifactUpdate::new(task, context, artifact);
                (update.append, update.last_chunk) = (append, last_chunk);
                Update::ArtifactUpdate(update)
            }
        }
    }
}

impl Head {
    /// The task before its first entry.
    pub(crate) fn blank_task(&self) -> Task {
        Task::new(self.id.clone(), self.context.clone(), TaskStatus::default())
    }

    /// The write that adds `records` to this head.
    pub(crate) fn appending(&self, records: Vec<Record>) -> Result<Write, StoreError> {
        let mut head = self.clone();
        head.version += 1;
        let mut entries = Vec::with_capacity(records.len());
        for record in records {
            match &record {
                Record::Message(_) => head.messages += 1,
                Record::Status(status) => {
                    head.state = status.state;
                    head.status_time = status.timestamp.unwrap_or_else(Timestamp::now);
                }
                Record::Artifact { .. } => {}
            }
            head.sequence += u64::from(record.is_event());
            let entry = serde_json::to_vec(&Entry { sequence: head.sequence, record })
                .map_err(|error| StoreError::Corrupt(error.into()))?;
            head.length += 1;
            head.bytes += entry.len() as u64;
            entries.push(entry.into_boxed_slice().into());
        }
        Ok(Write { replaces: self.version, head, entries, claim: None })
    }
}
