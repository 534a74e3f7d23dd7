use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weave_a2a::{ContextId, PushConfig, TaskId, TaskState, Timestamp};

/// What a task's entries add up to. A store keeps it whole, by serde, and indexes it by its accessors.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub(crate) id: TaskId,
    pub(crate) owner: Arc<str>,
    pub(crate) context: ContextId,
    pub(crate) action: Arc<str>,
    pub(crate) state: TaskState,
    pub(crate) status_time: Timestamp,
    pub(crate) version: u64,
    pub(crate) length: u64,
    /// How many of the entries are events of the task's stream.
    pub(crate) sequence: u64,
    /// How many of the entries are the caller's messages.
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) webhooks: Vec<Webhook>,
}

/// A push config, and how far its deliveries have come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Webhook {
    pub(crate) config: PushConfig,
    pub(crate) is_v0_3: bool,
    /// How many of the task's entries need no more delivery.
    pub(crate) position: u64,
}

impl Head {
    /// The head of a task that is not yet saved.
    pub(crate) fn new(owner: &str, context: ContextId, action: &str) -> Self {
        Self {
            id: TaskId::generate(),
            owner: owner.into(),
            context,
            action: action.into(),
            state: TaskState::Submitted,
            status_time: Timestamp::now(),
            version: 0,
            length: 0,
            sequence: 0,
            messages: 0,
            bytes: 0,
            webhooks: Vec::new(),
        }
    }

    /// The task.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    /// Whose it is.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// Its conversation.
    pub fn context(&self) -> &ContextId {
        &self.context
    }

    /// Its state.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// When its status began, and its ID to break ties.
    pub fn list_position(&self) -> (Timestamp, &TaskId) {
        (self.status_time, &self.id)
    }

    /// Rises with each write.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// How many entries it has.
    pub fn length(&self) -> u64 {
        self.length
    }
}
