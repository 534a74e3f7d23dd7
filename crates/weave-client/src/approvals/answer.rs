use std::fmt;

use serde::{Deserialize, Serialize};
use weave_guard::observe::Decision;
use weave_id::SpiffeId;

/// How an approval request ended.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalAnswer {
    pub(super) decision: Decision,
    pub(super) approver: Option<SpiffeId>,
    pub(super) feedback: Option<String>,
}

impl ApprovalAnswer {
    /// Nobody decided in time.
    pub const EXPIRED: Self = Self { decision: Decision::Expired, approver: None, feedback: None };

    /// Whether the action may go ahead.
    pub fn is_approved(&self) -> bool {
        self.decision == Decision::Approved
    }

    /// What was decided.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Who decided, as its certificate said. An expired request has no approver.
    pub fn approver(&self) -> Option<&SpiffeId> {
        self.approver.as_ref()
    }

    /// The approver's own words. They are always there when changes are requested.
    pub fn feedback(&self) -> Option<&str> {
        self.feedback.as_deref()
    }
}

impl fmt::Debug for ApprovalAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApprovalAnswer")
            .field("decision", &self.decision)
            .field("approver", &self.approver)
            .finish_non_exhaustive()
    }
}
