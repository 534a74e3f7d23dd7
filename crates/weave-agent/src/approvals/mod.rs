//! What a capability or a policy asks of approvers, whose answers count, and how the request is announced.

mod request;
mod requests;
mod voters;
mod webhook;

pub use self::{
    request::Approval,
    webhook::{ApprovalWebhook, ApprovalWebhookError},
};
pub(crate) use self::{
    request::Terms,
    requests::Requests,
    voters::{SvidHolders, Voter},
};
