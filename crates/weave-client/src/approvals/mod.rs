//! What an approver and an agent say to each other.

mod answer;
mod wire;

use std::time::Duration;

pub use self::{
    answer::ApprovalAnswer,
    wire::{
        ApprovalDecision, ApprovalPage, ApprovalRequest, DECIDE, LIST, ListApprovals, check_id, digest_of,
    },
};

/// No approval request stays open for longer.
pub const MAX_LIFETIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);
