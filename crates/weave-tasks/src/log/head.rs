use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use weave_a2a::{ContextId, PushConfig, TaskId, TaskState, Timestamp};

use super::{Announcement, Approval, Obstacle, index::Index};
use crate::{Child, Renewal};

/// What a task's entries add up to, and who works on it.
///
/// A store keeps it whole, by serde, and indexes it by its accessors. Cheap to clone.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Head(Arc<Members>);

/// The fields of a [`Head`]. `Deref` needs it to be public, but it has no name outside this crate.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Members {
    pub(crate) id: TaskId,
    pub(crate) owner: Arc<str>,
    pub(crate) context: ContextId,
    pub(crate) action: Arc<str>,
    pub(crate) state: TaskState,
    pub(crate) status_time: Timestamp,
    /// When the latest entry was written.
    pub(crate) entry_time: Timestamp,
    pub(crate) version: u64,
    pub(crate) length: u64,
    /// How many of the entries are events of the task's stream.
    pub(crate) sequence: u64,
    /// How many entries come before the latest event.
    pub(crate) latest_event: u64,
    /// How many of the entries are the caller's messages.
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) is_durable: bool,
    /// Marks the lease holder's latest write, so that it can tell whether one whose answer was lost is saved.
    pub(crate) stamp: u32,
    /// How many leases have lapsed since the executor last got anything done.
    pub(crate) lapses: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lease: Option<Lease>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deadline: Option<Timestamp>,
    /// Set while the executor need not run. A message or a decision clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parked_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) webhooks: Vec<Webhook>,
    /// Tasks at other agents that end with this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) children: Vec<Child>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) approvals: Vec<Approval>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) renewal: Option<Renewal>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_renewal: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) label: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) link: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) index: Option<Box<Index>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) code_version: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) obstacle: Option<Box<Obstacle>>,
    /// Whether a step has started since the latest result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_in_step: bool,
    /// Whether it waited for its caller's next message when it last parked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_message: bool,
    /// The requests that were open when it failed. They open again if it is run again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unanswered: Vec<Approval>,
    /// The ID of each closed request, and how many entries come before the one that closed it. They outlast its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) closings: Vec<(String, u64)>,
    /// The numbers of the caller's messages that the executor may not have before they are approved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) withheld: Vec<u64>,
}

/// The right to work on a task. It lasts while its runner renews; the epoch fences an earlier holder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) runner: Arc<str>,
    pub(crate) epoch: u64,
}

/// A push config, and how far its deliveries have come.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Webhook {
    pub(crate) config: PushConfig,
    pub(crate) is_v0_3: bool,
    /// How many of the task's entries need no more delivery.
    pub(crate) position: u64,
    /// Set while the next entry's delivery fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retry: Option<super::Retry>,
}

impl Head {
    /// The head of a task that is not yet saved.
    pub(crate) fn new(owner: Arc<str>, context: ContextId, action: &str) -> Self {
        let now = Timestamp::now();
        Self(Arc::new(Members {
            id: TaskId::generate_at(now),
            owner,
            context,
            action: action.into(),
            state: TaskState::Submitted,
            status_time: now,
            entry_time: now,
            version: 0,
            length: 0,
            sequence: 0,
            latest_event: 0,
            messages: 0,
            bytes: 0,
            is_durable: false,
            stamp: 0,
            lapses: 0,
            lease: None,
            deadline: None,
            parked_until: None,
            webhooks: Vec::new(),
            children: Vec::new(),
            approvals: Vec::new(),
            renewal: None,
            awaits_renewal: false,
            label: None,
            link: None,
            index: None,
            code_version: None,
            obstacle: None,
            is_in_step: false,
            awaits_message: false,
            unanswered: Vec::new(),
            closings: Vec::new(),
            withheld: Vec::new(),
        }))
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

    /// The [`Caller::action`](crate::Caller::action) that it was started under.
    pub fn action(&self) -> &str {
        &self.action
    }

    /// Its caller's [`Caller::label`](crate::Caller::label).
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// What its executor last gave to [`Run::set_link`](crate::Run::set_link).
    pub fn link(&self) -> Option<&str> {
        self.link.as_deref()
    }

    /// The [`Caller::code_version`](crate::Caller::code_version) that it was started under.
    pub fn code_version(&self) -> Option<&str> {
        self.code_version.as_deref()
    }

    /// Whether it is journaled.
    pub fn is_durable(&self) -> bool {
        self.is_durable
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

    /// How many bytes its entries have.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The runner that holds its lease.
    pub fn runner(&self) -> Option<&str> {
        self.lease.as_ref().map(|lease| &*lease.runner)
    }

    /// When a runner should take it up, if none has it.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let own = match self.parked_until {
            _ if self.lease.is_some() => return None,
            _ if self.state.is_terminal() => None,
            until => until.or(Some(self.entry_time)),
        };
        own.into_iter().chain(self.next_post()).chain(self.next_cancel()).min()
    }

    /// The undelivered announcement that is to be tried first, with the ID of its request, which is open.
    pub(crate) fn next_announcement(&self) -> Option<(&str, &Announcement)> {
        let open = self.approvals.iter().filter(|approval| approval.is_open());
        open.filter_map(|approval| Some((&*approval.id, approval.announcement.as_ref()?)))
            .min_by_key(|(_, announcement)| announcement.retry.next_try)
    }

    /// Whether someone has yet to decide a request of its.
    pub fn awaits_approval(&self) -> bool {
        self.open_approval().is_some()
    }

    pub(crate) fn open_approval(&self) -> Option<&Approval> {
        self.approvals.iter().find(|approval| approval.is_open())
    }

    /// When it ended, once nothing is left to do for it.
    pub fn ended_at(&self) -> Option<Timestamp> {
        (self.state.is_terminal() && self.lease.is_none() && self.wake_at().is_none())
            .then_some(self.status_time)
    }

    /// Its executor need not run before that moment, or its deadline.
    pub(crate) fn park(&mut self, until: Option<Timestamp>) {
        (self.parked_until, self.lapses) = (until.into_iter().chain(self.deadline).min(), 0);
        if !self.has_pending_deliveries() {
            self.lease = None;
        }
    }

    pub(crate) fn is_runnable(&self) -> bool {
        !self.state.is_terminal() && self.parked_until.is_none_or(|until| until <= Timestamp::now())
    }

    /// Whether there is work for it now beside its executor's.
    pub(crate) fn has_pending_deliveries(&self) -> bool {
        // An entry's time may be ahead of our clock.
        self.has_due_cancel()
            || self.next_post().is_some_and(|due| due <= Timestamp::now().max(self.entry_time))
    }

    /// When the next push notification or announcement is due.
    fn next_post(&self) -> Option<Timestamp> {
        let behind = self.webhooks.iter().filter(|webhook| webhook.position < self.length);
        let pushes = behind.map(|webhook| webhook.retry.map_or(self.entry_time, |retry| retry.next_try));
        pushes.chain(self.next_announcement().map(|(_, next)| next.retry.next_try)).min()
    }
}

impl Deref for Head {
    type Target = Members;

    fn deref(&self) -> &Members {
        &self.0
    }
}

impl DerefMut for Head {
    fn deref_mut(&mut self) -> &mut Members {
        Arc::make_mut(&mut self.0)
    }
}

/// Approvals and webhooks hold payloads and secrets, so they are left out.
impl std::fmt::Debug for Head {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Head")
            .field("id", &self.id)
            .field("owner", &self.owner)
            .field("state", &self.state)
            .field("version", &self.version)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
