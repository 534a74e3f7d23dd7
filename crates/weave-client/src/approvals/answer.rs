use std::fmt;

use serde::{Deserialize, Serialize};
use weave_guard::observe::Decision;
use weave_id::SpiffeId;

use super::Vote;

/// How an approval request ended. An approver may also be told that it [needs more](Self::needed).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalAnswer {
    decision: Decision,
    approver: Option<SpiffeId>,
    feedback: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    votes: Vec<Vote>,
    #[serde(default, skip_serializing_if = "is_zero")]
    needed: u32,
}

impl ApprovalAnswer {
    /// Nobody decided in time.
    pub const EXPIRED: Self =
        Self { decision: Decision::Expired, approver: None, feedback: None, votes: Vec::new(), needed: 0 };

    /// Where a request that needs `quorum` approvals stands, once `latest` has followed the `earlier` ones.
    pub fn after(mut earlier: Vec<Vote>, latest: Vote, quorum: u32) -> Self {
        let (decision, feedback) = (latest.decision, latest.feedback.clone());
        let approver = Some(latest.approver().clone());
        earlier.push(latest);
        let missing = quorum.saturating_sub(earlier.len().try_into().unwrap_or(u32::MAX));
        let needed = if decision == Decision::Approved { missing } else { 0 };
        Self { decision, approver, feedback, votes: earlier, needed }
    }

    /// Whether the action may go ahead.
    pub fn is_approved(&self) -> bool {
        self.decision == Decision::Approved && self.needed == 0
    }

    /// What was decided, or, while more approvals are [needed](Self::needed), what the latest approver said.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// How many more people must approve. A task is told of a request only when this is zero.
    pub fn needed(&self) -> u32 {
        self.needed
    }

    /// Who answered last; see [`Vote::approver`]. An expired request has no approver.
    pub fn approver(&self) -> Option<&SpiffeId> {
        self.approver.as_ref()
    }

    /// All who approved, in the order in which they did.
    pub fn approvers(&self) -> impl Iterator<Item = &SpiffeId> {
        let earlier = self.votes.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let latest = self.approver.as_ref().filter(|_| self.decision == Decision::Approved);
        earlier.iter().map(Vote::approver).chain(latest)
    }

    /// Each answer, with who gave it and when. An expired request has none.
    pub fn votes(&self) -> &[Vote] {
        &self.votes
    }

    /// The words of whoever answered last. They are always there when changes are requested.
    pub fn feedback(&self) -> Option<&str> {
        self.feedback.as_deref()
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl fmt::Debug for ApprovalAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApprovalAnswer")
            .field("decision", &self.decision)
            .field("approver", &self.approver)
            .field("needed", &self.needed)
            .finish_non_exhaustive()
    }
}
