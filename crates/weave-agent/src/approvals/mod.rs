//! What a capability asks of approvers, whose answers count, and how the request is announced.

mod request;
mod voters;
mod webhook;

pub use self::{
    request::Approval,
    webhook::{ApprovalWebhook, ApprovalWebhookError},
};
pub(crate) use self::{
    request::Terms,
    voters::{SvidHolders, Voter},
    webhook::Announcement,
};
