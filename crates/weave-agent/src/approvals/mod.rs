//! Approvals: what a capability asks, what approvers see and say, and who may say it.

mod answer;
mod client;
pub(crate) mod desk;
mod request;
mod webhook;
mod wire;

pub use self::{
    answer::{ApprovalAnswer, Decision},
    client::Approvals,
    request::Approval,
    webhook::{ApprovalWebhook, ApprovalWebhookError},
    wire::{ApprovalPage, ApprovalRequest, Ruling},
};
pub(crate) use self::{
    request::{MAX_LIFETIME, Terms},
    webhook::{Announcement, is_private},
};

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) use self::wire::{DECIDE, LIST};
