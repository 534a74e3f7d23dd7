//! The parameters and results of the approvers' two methods.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::{Error, TaskId, Timestamp};
use weave_guard::observe::Decision;
use weave_id::{SpiffeId, User};

use super::Vote;

/// The method that lists open requests.
pub const LIST: &str = "ListApprovals";
/// The method that decides one.
pub const DECIDE: &str = "DecideApproval";
const MAX_FEEDBACK_BYTES: usize = 4096;
const MAX_ID_BYTES: usize = 256;

/// A request, as an approver sees it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalRequest {
    /// Names this request and its action for good.
    pub id: String,
    /// The task that waits. Only its caller can read it.
    pub task_id: TaskId,
    /// What is to be approved.
    pub action: Value,
    /// The SHA-256, in hex, of the action as compact JSON with sorted keys.
    pub digest: String,
    /// The capability's words for it, or else empty.
    pub title: String,
    /// The capability that asks.
    pub capability: String,
    /// The task's caller.
    pub requester: SpiffeId,
    /// On whose behalf the requester acts, origin first.
    #[serde(default)]
    pub chain: Vec<SpiffeId>,
    /// Who vouches for an origin that signed nothing.
    #[serde(default)]
    pub chain_attested_by: Option<SpiffeId>,
    /// The person for whom the work is done, without their groups.
    #[serde(default)]
    pub user: Option<User>,
    /// The trace of the task that waits.
    #[serde(default)]
    pub trace_id: Option<String>,
    /// When it was made, unless release 0.1.0 made it.
    #[serde(default)]
    pub asked_at: Option<Timestamp>,
    /// When it can be decided no more.
    pub expires_at: Timestamp,
    /// How many people must approve.
    #[serde(default = "one")]
    pub quorum: u32,
    /// Who has answered so far, without their feedback.
    #[serde(default)]
    pub votes: Vec<Vote>,
    /// Why this approver's approval would be refused now.
    #[serde(default)]
    pub hindrance: Option<Hindrance>,
    /// How it ended. Only a request that is [read by its ID](crate::Approvals::get) can have ended.
    #[serde(default)]
    pub outcome: Option<Decision>,
}

/// Why one of a request's approvers cannot approve it now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hindrance {
    /// `stale_sign_in`, `already_approved` or `unlinked_svid`. A refusal has it in its metadata, as `reason`.
    pub reason: String,
    /// The same for people, with what to do about it.
    pub message: String,
}

fn one() -> u32 {
    1
}

impl ApprovalRequest {
    /// Whether `digest` is that of `action`. Check it before you show one and decide by the other.
    pub fn is_consistent(&self) -> bool {
        self.digest.eq_ignore_ascii_case(&digest_of(&self.action))
    }
}

/// The SHA-256 of the action as compact JSON with sorted keys. JCS would round large integers.
pub fn digest_of(action: &Value) -> String {
    let mut action = action.clone();
    action.sort_all_objects();
    hex::encode(digest(&SHA256, action.to_string().as_bytes()))
}

/// Some of the requests that one approver could decide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalPage {
    /// There may be none even though more pages follow.
    pub approvals: Vec<ApprovalRequest>,
    /// Empty on the last page.
    pub next_page_token: String,
}

/// An approver's word on one request, for [`Approvals::decide`](crate::Approvals::decide).
// A misspelt `digest` must not pass for none.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct ApprovalDecision {
    id: String,
    decision: Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    feedback: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

/// The parameters of `ListApprovals`.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListApprovals {
    #[serde(default)]
    /// Empty for the first page.
    pub page_token: String,
    /// Lists only this request, even if it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

impl ApprovalDecision {
    /// The request that it is about.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Lets the action of the request with this ID go ahead.
    pub fn approve(id: impl Into<String>) -> Self {
        Self { id: id.into(), decision: Decision::Approved, feedback: None, digest: None }
    }

    /// Refuses it.
    pub fn reject(id: impl Into<String>) -> Self {
        Self { decision: Decision::Rejected, ..Self::approve(id) }
    }

    /// Refuses it as it is, and says what to change.
    pub fn request_changes(id: impl Into<String>, feedback: impl Into<String>) -> Self {
        Self { decision: Decision::ChangesRequested, ..Self::approve(id) }.feedback(feedback)
    }

    /// Words for the capability, of at most 4 KiB.
    pub fn feedback(self, feedback: impl Into<String>) -> Self {
        Self { feedback: Some(feedback.into()), ..self }
    }

    /// Counts only if the request's action has this [digest](ApprovalRequest::digest).
    pub fn digest(self, digest: impl Into<String>) -> Self {
        Self { digest: Some(digest.into()), ..self }
    }

    /// The decision and its feedback, if they are fit for an action with that digest.
    pub fn checked(self, digest: &str) -> Result<(Decision, Option<String>), Error> {
        if self.digest.is_some_and(|given| !given.eq_ignore_ascii_case(digest)) {
            return Err(Error::invalid_field("digest", "is not that of the request's action"));
        }
        if self.feedback.as_ref().is_some_and(|feedback| feedback.len() > MAX_FEEDBACK_BYTES) {
            return Err(Error::invalid_field("feedback", format!("is over {MAX_FEEDBACK_BYTES} bytes")));
        }
        match (self.decision, self.feedback.filter(|feedback| !feedback.trim().is_empty())) {
            (Decision::Expired, _) => {
                Err(Error::invalid_field("decision", "must be approved, rejected or changes_requested"))
            }
            (Decision::ChangesRequested, None) => {
                Err(Error::invalid_field("feedback", "is required when changes are requested"))
            }
            fit => Ok(fit),
        }
    }
}

/// Keeps from the store what no task's or request's ID can be.
pub fn check_id(field: &str, id: &str) -> Result<(), Error> {
    match id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        true => Err(Error::invalid_field(field, "is not one that this agent gave")),
        false => Ok(()),
    }
}

impl fmt::Debug for ApprovalRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApprovalRequest").field("id", &self.id).finish_non_exhaustive()
    }
}

impl fmt::Debug for ApprovalDecision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApprovalDecision")
            .field("id", &self.id)
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}
