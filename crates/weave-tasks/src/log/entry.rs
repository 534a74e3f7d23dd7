//! What the entries of a task's log say.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use weave_a2a::{
    Artifact, ArtifactUpdate, Message, Metadata, Role, StatusUpdate, Task, TaskState, TaskStatus, Timestamp,
    Update,
};

use crate::{
    RunError, StoreError,
    log::{
        ApprovalState, Head, Write,
        index::{Index, SHORT_LOG},
    },
};

const USUAL_ENTRY_BYTES: usize = 1024;

/// One entry of the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The number of the latest stream event so far. Callers see these, so they have no gaps.
    pub(crate) sequence: u64,
    /// The step of a durable task that wrote it. On a task's end, the step whose error caused that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) step: Option<String>,
    /// On the first entry, the caller's [memo](crate::Caller::memo). On a later message, its
    /// [own](crate::Caller::follow_up_memo).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) memo: Option<Box<RawValue>>,
    /// The metadata of the event that it stands for.
    #[serde(default, skip_serializing_if = "has_no_members")]
    pub(crate) metadata: Metadata,
    pub(crate) record: Record,
}

fn has_no_members(metadata: &Metadata) -> bool {
    metadata.is_empty()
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
    /// A step's work is about to begin.
    Started,
    /// What a step gave.
    Result(Box<RawValue>),
    /// A step's work has failed, and is tried again at that moment.
    Retry {
        at: Timestamp,
        error: String,
    },
    /// The task has taken the new side of the patch that the entry names as its step.
    Patched,
    /// A failed task is run again. The result of the entry's step, if it names one, no longer counts. Nor do the
    /// later steps whose names start with one of these.
    Rerun {
        redone: Vec<String>,
    },
    /// How an approval request was closed.
    Approval {
        id: String,
        standing: ApprovalState,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        asked: Option<Asked>,
    },
}

/// What a closed approval request was about.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub(crate) request: Arc<Value>,
    pub(crate) at: Option<Timestamp>,
    pub(crate) expires_at: Timestamp,
}

impl From<Record> for Entry {
    fn from(record: Record) -> Self {
        Self { sequence: 0, step: None, memo: None, metadata: Metadata::default(), record }
    }
}

impl Entry {
    pub(crate) fn of_step(key: String, record: Record) -> Self {
        Self { step: Some(key), ..record.into() }
    }

    /// An event with `metadata`, unless a reader could not parse it back.
    pub(crate) fn event(record: Record, metadata: &Metadata) -> Result<Self, RunError> {
        if !metadata.is_within_depth_limit() {
            return Err(RunError::TooDeep);
        }
        Ok(Self { metadata: metadata.clone(), ..record.within_depth_limit()?.into() })
    }

    /// What the task's owner may see of it.
    pub(crate) fn into_update(self, head: &Head) -> Option<Update> {
        let (task, context) = (head.id.clone(), head.context.clone());
        Some(match self.record {
            Record::Message(message) => Update::Message(message),
            Record::Status(status) => {
                let mut update = StatusUpdate::new(task, context, status);
                update.metadata = self.metadata;
                Update::StatusUpdate(update)
            }
            Record::Artifact { artifact, append, last_chunk } => {
                let mut update = ArtifactUpdate::new(task, context, artifact);
                (update.append, update.last_chunk, update.metadata) = (append, last_chunk, self.metadata);
                Update::ArtifactUpdate(update)
            }
            _ => return None,
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        serde_json::from_slice(bytes).map_err(|error| StoreError::Corrupt(error.into()))
    }
}

impl Record {
    pub(crate) fn status(head: &Head, state: TaskState, message: Option<Message>) -> Self {
        let message = match state.is_terminal() {
            true => head.with_notices(state, message),
            false => head.with_wait_mark(state, message),
        };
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

    /// Whether it adds a message to the task's history.
    pub(crate) fn is_history(&self) -> bool {
        matches!(self, Self::Message(_) | Self::Status(TaskStatus { message: Some(_), .. }))
    }

    /// Refuses what a reader could not parse back.
    pub(crate) fn within_depth_limit(self) -> Result<Self, RunError> {
        let (parts, metadata) = match &self {
            Self::Message(message) | Self::Status(TaskStatus { message: Some(message), .. }) => {
                (&message.parts, &message.metadata)
            }
            Self::Artifact { artifact, .. } => (&artifact.parts, &artifact.metadata),
            _ => return Ok(self),
        };
        let fits = metadata.is_within_depth_limit() && parts.iter().all(|part| part.is_within_depth_limit());
        if fits { Ok(self) } else { Err(RunError::TooDeep) }
    }
}

impl Write {
    /// Gives `entry` its number, and adds it.
    pub(crate) fn append(&mut self, entry: &mut Entry) -> Result<(), StoreError> {
        self.head.add_to_index(entry);
        self.head.take_in(&entry.record);
        entry.sequence = self.head.sequence;
        let mut json = Vec::with_capacity(USUAL_ENTRY_BYTES);
        serde_json::to_writer(&mut json, entry).map_err(|error| StoreError::Corrupt(error.into()))?;
        self.head.bytes += json.len() as u64;
        // A copy, since an allocator may keep a shrunken buffer's spare room.
        self.entries.push(Bytes::copy_from_slice(&json));
        Ok(())
    }
}

impl Head {
    /// The task before its first entry.
    pub(crate) fn blank_task(&self) -> Task {
        Task::new(self.id.clone(), self.context.clone(), TaskStatus::default())
    }

    /// The write that adds `entries` to this head.
    pub(crate) fn appending(&self, entries: impl IntoIterator<Item = Entry>) -> Result<Write, StoreError> {
        let mut write = self.clone().into_write();
        entries.into_iter().try_for_each(|mut entry| write.append(&mut entry)).map(|()| write)
    }

    /// The write of the next version of this head, with no entries yet.
    pub(crate) fn into_write(mut self) -> Write {
        let (replaces, before) = (self.version, (self.version > 0).then_some(self.state));
        self.version += 1;
        Write { replaces, head: self, entries: Vec::new(), claim: None, before }
    }

    /// A write that fits no version. Once it is answered, no write that was sent before it can still land.
    pub(crate) fn barrier(&self) -> Write {
        Write {
            replaces: u32::MAX.into(),
            head: self.clone(),
            entries: Vec::new(),
            claim: None,
            before: None,
        }
    }

    fn add_to_index(&mut self, entry: &Entry) {
        let place = self.length;
        if place < SHORT_LOG {
            return;
        }
        let index = self.index.get_or_insert_with(|| Box::new(Index { from: place, ..Index::default() }));
        if entry.record.is_history() {
            index.history.add(place);
        }
        match entry.record {
            Record::Status(_) if !entry.metadata.is_empty() => {
                index.metadata.add(*index.status.insert(place))
            }
            Record::Status(_) => index.status = Some(place),
            Record::Artifact { .. } => index.artifacts.add(place),
            _ => {}
        }
    }

    fn take_in(&mut self, record: &Record) {
        // Once, since each change through a `Head` checks whether it is shared.
        let head = &mut **self;
        if record.is_event() {
            (head.sequence, head.latest_event) = (head.sequence + 1, head.length);
        }
        head.length += 1;
        head.entry_time = Timestamp::now();
        match record {
            Record::Message(_) => (head.messages, head.parked_until) = (head.messages + 1, None),
            Record::Status(status) => {
                head.state = status.state;
                head.status_time = status.timestamp.unwrap_or(head.entry_time);
                if status.state.is_terminal() {
                    let may_rerun = head.is_durable && status.state == TaskState::Failed;
                    head.unanswered = std::mem::take(&mut head.approvals);
                    head.unanswered.retain(|approval| may_rerun && approval.is_open());
                    (head.parked_until, head.renewal, head.obstacle) = (None, None, None);
                }
            }
            Record::Started | Record::Retry { .. } => head.is_in_step = true,
            Record::Result(_) => (head.obstacle, head.is_in_step) = (None, false),
            _ => {}
        }
    }
}

/// How many bytes `value` takes as JSON.
pub(crate) fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX / 2, |json| json.len())
}
