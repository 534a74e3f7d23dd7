//! What a task's head keeps of the tasks that it has started at other agents.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_a2a::{Message, TaskId, TaskState, TaskStatus, Timestamp, WEAVE_EXTENSION};

use crate::{
    StoreError,
    log::entry::Record,
    log::{Head, Write},
};

const WAIT_MARK: &str = "childAwaitsPerson";

/// A task at another agent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Child {
    /// The agent.
    pub agent: String,
    /// What it was asked to do.
    pub action: String,
    /// The task. It is empty until the agent has answered.
    pub task: TaskId,
    /// The idempotency key of the send that starts it, if that is known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// What the executor needs of its input to cancel it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Arc<Value>>,
    /// When its agent ends it unasked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// Whether the parent only waits for it. The executor then takes it off the list without canceling it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_detached: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) waits: Option<Waits>,
    /// Set once it is abandoned, or a cancel has been tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cancel: Option<Cancel>,
}

/// The time that a child has spent waiting for people.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    /// Of the waits that are over.
    pub total: Duration,
    /// When the present one began.
    pub since: Option<Timestamp>,
    /// Since when each look at the waiting child has been denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denied_since: Option<Timestamp>,
}

/// A cancel that is yet to be delivered.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cancel {
    pub(crate) since: Timestamp,
    pub(crate) next_try: Timestamp,
    /// How often the agent has said that it has no such task.
    pub(crate) misses: u8,
}

impl Child {
    /// The task that `agent` made for `action`.
    pub fn new(agent: impl Into<String>, action: impl Into<String>, task: TaskId) -> Self {
        Self { agent: agent.into(), action: action.into(), task, ..Self::default() }
    }

    /// Whether the agent has said which task it is.
    pub fn is_named(&self) -> bool {
        !self.task.as_str().is_empty()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        let have_keys = !self.key.is_empty() && !other.key.is_empty();
        self.agent == other.agent
            && if have_keys { self.key == other.key } else { self.is_named() && self.task == other.task }
    }
}

impl Cancel {
    pub(crate) fn due(since: Timestamp) -> Self {
        Self { since, next_try: since, misses: 0 }
    }
}

/// Whether a task waits for a person: itself, or through a task that it has started.
pub fn awaits_person(status: &TaskStatus) -> bool {
    let is_marked =
        |message: &Message| message.metadata.get(WEAVE_EXTENSION).is_some_and(|it| it[WAIT_MARK] == true);
    status.state == TaskState::AuthRequired
        || status.state == TaskState::Working && status.message.as_ref().is_some_and(is_marked)
}

impl Head {
    /// Its children, but for the task that it [mirrors](crate::Caller::mirrors).
    pub fn open_calls(&self) -> impl Iterator<Item = &Child> {
        // The mirrored task is the first child. A later one may have the same ID, since its agent chooses it.
        let mirrored =
            self.children.first().is_some_and(|first| first.task == self.id && first.action.is_empty());
        self.children.iter().skip(mirrored.into())
    }

    /// The calls that its end cancels.
    pub(crate) fn canceled_calls(&self) -> impl Iterator<Item = &Child> {
        self.open_calls().filter(|call| !call.is_detached)
    }

    /// Whether the cancel of a child, or of the task that it mirrors, has yet to be delivered.
    pub fn has_undelivered_cancel(&self) -> bool {
        self.next_cancel().is_some()
    }

    /// A task's end asks for the cancel of all its children, with no write of its own.
    pub(crate) fn cancel_of(&self, child: &Child) -> Option<Cancel> {
        child.cancel.or_else(|| self.state.is_terminal().then(|| Cancel::due(self.status_time)))
    }

    pub(crate) fn next_cancel(&self) -> Option<Timestamp> {
        self.children.iter().filter_map(|child| self.cancel_of(child)).map(|cancel| cancel.next_try).min()
    }

    pub(crate) fn has_due_cancel(&self) -> bool {
        self.next_cancel().is_some_and(|moment| moment <= Timestamp::now())
    }

    /// The write that changes the children, if anything changes. It tells the caller when a wait begins or ends.
    pub(crate) fn changing_children(
        &self,
        change: impl FnOnce(&mut Vec<Child>),
    ) -> Result<Option<Write>, StoreError> {
        let mut head = self.clone();
        change(&mut head.children);
        if head.children == self.children {
            return Ok(None);
        }
        let is_news =
            head.state == TaskState::Working && head.has_waiting_child() != self.has_waiting_child();
        head.appending(is_news.then(|| Record::status(&head, head.state, None).into())).map(Some)
    }

    /// Marks each WORKING status while a child waits, so that the task's own progress cannot hide the wait.
    pub(crate) fn with_wait_mark(&self, state: TaskState, message: Option<Message>) -> Option<Message> {
        if state != TaskState::Working || !self.has_waiting_child() {
            return message;
        }
        let mut message =
            message.unwrap_or_else(|| Message::agent("a call to another agent waits for a person"));
        message.metadata.insert(WEAVE_EXTENSION.into(), json!({WAIT_MARK: true}));
        Some(message)
    }

    fn has_waiting_child(&self) -> bool {
        let waits = |child: &Child| child.waits.is_some_and(|waits| waits.since.is_some());
        self.children.iter().any(|child| child.cancel.is_none() && waits(child))
    }
}

/// The arguments are a payload, so they are left out.
impl std::fmt::Debug for Child {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Child")
            .field("agent", &self.agent)
            .field("action", &self.action)
            .field("task", &self.task)
            .finish_non_exhaustive()
    }
}
