//! What a task's head keeps of an approval request.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_a2a::{Message, Part, TaskId, TaskState, Timestamp};

use super::{
    Head, Retry, Write,
    condition::Condition,
    entry::{Asked, Entry, Record},
};
use crate::{RunError, StoreError, digest};

const MAX_PER_TASK: usize = 256;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Approval {
    pub(crate) id: String,
    /// How a step that runs again finds the request that it made within its work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) asked_at: Option<Timestamp>,
    pub(crate) expires_at: Timestamp,
    /// The status message that tells the caller of it.
    pub(crate) note: Arc<Message>,
    pub(crate) standing: ApprovalState,
    /// The votes that have left it open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) votes: Vec<Arc<Value>>,
    /// Until it is delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) announcement: Option<Announcement>,
    /// Set if some work may not start without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) condition: Option<Box<Condition>>,
}

/// What is to be posted about an approval request.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub(crate) body: Arc<str>,
    pub(crate) retry: Retry,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApprovalState {
    /// Holds the request.
    Open(Arc<Value>),
    /// Holds the decision.
    Decided(Arc<Value>),
    Expired,
}

impl Approval {
    /// It outlives an erasure in the audit log, so it must say nothing of the request.
    pub(crate) fn new_id(task: &TaskId) -> String {
        format!("{task}.{}", digest::short(&json!(TaskId::generate())))
    }

    pub(crate) fn open(
        id: String,
        request: Arc<Value>,
        expires_in: Duration,
        note: Message,
    ) -> Result<Self, RunError> {
        if !Part::from(json!([request])).is_within_depth_limit() {
            return Err(RunError::TooDeep);
        }
        let now = Timestamp::now();
        Ok(Self {
            id,
            key: None,
            asked_at: Some(now),
            expires_at: now.after(expires_in),
            note: Arc::new(note),
            standing: ApprovalState::Open(request),
            votes: Vec::new(),
            announcement: None,
            condition: None,
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.standing, ApprovalState::Open(_))
    }
}

impl Head {
    pub(crate) fn approval(&self, id: &str) -> Option<&Approval> {
        self.approvals.iter().find(|approval| approval.id == id)
    }

    /// The write that closes a request, if it is open.
    pub(crate) fn closing_approval(
        &self,
        id: &str,
        standing: ApprovalState,
    ) -> Result<Option<Write>, StoreError> {
        let mut closed = self.clone();
        let Some(approval) = closed.approvals.iter_mut().find(|approval| approval.id == id) else {
            return Ok(None);
        };
        let ApprovalState::Open(request) = std::mem::replace(&mut approval.standing, standing.clone()) else {
            return Ok(None);
        };
        approval.votes.clear();
        let asked = Some(Asked { request, at: approval.asked_at, expires_at: approval.expires_at });
        closed.closings.push((id.to_owned(), self.length));
        closed.parked_until = None;
        let goes_on =
            closed.state == TaskState::AuthRequired && !closed.awaits_approval() && !closed.awaits_renewal;
        let status = goes_on.then(|| Record::status(self, TaskState::Working, None));
        let records = [Record::Approval { id: id.to_owned(), standing, asked }].into_iter().chain(status);
        closed.appending(records.map(Entry::from)).map(Some)
    }

    pub(crate) fn check_room_for_approval(&self) -> Result<(), RunError> {
        match self.approvals.len() {
            MAX_PER_TASK.. => Err(RunError::TooMany("approval requests", MAX_PER_TASK)),
            _ => Ok(()),
        }
    }
}
