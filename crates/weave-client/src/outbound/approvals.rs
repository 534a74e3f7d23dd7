use std::time::Duration;

use weave_a2a::{Client, CustomRequest};

use super::Outbound;
use crate::{
    CallError,
    approvals::{
        ApprovalAnswer, ApprovalDecision, ApprovalPage, ApprovalRequest, DECIDE, LIST, ListApprovals,
    },
};

/// An approver's operations on one agent, under our own outbound policy.
#[derive(Debug, Clone)]
pub struct Approvals(Client);

impl Outbound {
    /// Lists and decides the approval requests of `target`, a peer's name or a SPIFFE ID.
    pub fn approvals(&self, target: &str) -> Result<Approvals, CallError> {
        self.client(target).map(Approvals)
    }
}

impl Approvals {
    /// Those of the agent that `client` reaches, such as through a gateway.
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    /// Waits out the agent's limits, as [`Client::with_patience`] does.
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self(self.0.with_patience(patience))
    }

    /// A page of the open requests that we could decide. The first page's token is empty.
    pub async fn list(&self, page_token: &str) -> Result<ApprovalPage, CallError> {
        let list = ListApprovals { page_token: page_token.to_owned(), id: None };
        Ok(self.0.custom(CustomRequest::new(LIST, &list)?).await?)
    }

    /// One request of which we are an approver, even if it has [ended](ApprovalRequest::outcome).
    pub async fn get(&self, id: &str) -> Result<Option<ApprovalRequest>, CallError> {
        let list = ListApprovals { id: Some(id.to_owned()), ..ListApprovals::default() };
        let page: ApprovalPage = self.0.custom(CustomRequest::new(LIST, &list)?).await?;
        Ok(page.approvals.into_iter().find(|request| request.id == id))
    }

    /// Answers a request, which may [need more](ApprovalAnswer::needed) approvals. One that is not open is not found.
    pub async fn decide(&self, decision: ApprovalDecision) -> Result<ApprovalAnswer, CallError> {
        Ok(self.0.custom(CustomRequest::new(DECIDE, &decision)?).await?)
    }
}
