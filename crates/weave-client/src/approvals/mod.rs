//! What an approver and an agent say to each other.

mod answer;
mod vote;
mod wire;
mod withheld;

use std::time::Duration;

pub(crate) use self::withheld::NotApproved;
pub use self::{
    answer::ApprovalAnswer,
    vote::Vote,
    wire::{
        ApprovalDecision, ApprovalPage, ApprovalRequest, DECIDE, Hindrance, LIST, ListApprovals, check_id,
        digest_of,
    },
    withheld::{WithheldCall, beyond_arguments},
};

/// No approval request stays open for longer.
pub const MAX_LIFETIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);
/// No request needs more approvals.
pub const MAX_QUORUM: u32 = 64;
