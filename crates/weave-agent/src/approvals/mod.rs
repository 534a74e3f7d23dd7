//! What a capability asks of an approver, and how the request is announced.

mod request;
mod webhook;

pub use self::{
    request::Approval,
    webhook::{ApprovalWebhook, ApprovalWebhookError},
};
pub(crate) use self::{request::Terms, webhook::Announcement};
