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
    webhook::Announcement,
    wire::{DECIDE, LIST},
};
