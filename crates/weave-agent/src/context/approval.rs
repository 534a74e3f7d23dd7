//! Asking someone other than the caller.

use std::time::Duration;

use weave_client::{ApprovalAnswer, approvals::MAX_LIFETIME};
use weave_tasks::ApprovalStatus;

use super::Context;
use crate::{Approval, Result, approvals::Requests};

impl Context {
    /// Asks for approval, and waits in AUTH_REQUIRED until the request is decided or expires. Neither the
    /// caller, nor anyone in its [chain](Self::chain), nor the person for whom it acts can decide it.
    ///
    /// A durable task holds nothing while it waits, and outlives the process. Its replay must ask about the
    /// same action, so make any part that varies in a [`step`](Self::step).
    pub async fn approval(&self, approval: Approval) -> Result<ApprovalAnswer> {
        let id = self.request_approval(approval).await?;
        loop {
            if let Some(answer) = self.wait_for_approval(&id, MAX_LIFETIME).await? {
                return Ok(answer);
            }
        }
    }

    /// Opens a request and gives its ID without waiting. The task shows AUTH_REQUIRED.
    pub async fn request_approval(&self, approval: Approval) -> Result<String> {
        let capability = &*self.0.capability;
        let behalf = self.0.admission.stored.delegation.behalf.clone();
        let (terms, lifetime) = approval.into_terms(self.caller().clone(), behalf)?;
        let note = |id: &str| Requests::note(&terms, capability, id);
        let id = self.0.run.request_approval(serde_json::to_value(&terms)?, lifetime, note).await?;
        let body = self.0.services.requests.announcement(&terms, self.task_id(), capability, &id);
        self.0.run.announce(&id, body).await?;
        Ok(id)
    }

    /// How one of this task's requests ended, or `None` while it is open.
    pub async fn approval_status(&self, id: &str) -> Result<Option<ApprovalAnswer>> {
        self.wait_for_approval(id, Duration::ZERO).await
    }

    /// Waits for one of this task's requests to end. After `patience` it gives `None`, and the request stays open.
    pub async fn wait_for_approval(&self, id: &str, patience: Duration) -> Result<Option<ApprovalAnswer>> {
        let status = self.0.run.await_approval(id, patience.min(MAX_LIFETIME)).await?;
        Ok(match status {
            ApprovalStatus::Pending => None,
            ApprovalStatus::Decided(answer) => Some(serde_json::from_value(answer)?),
            _ => Some(ApprovalAnswer::EXPIRED),
        })
    }
}
