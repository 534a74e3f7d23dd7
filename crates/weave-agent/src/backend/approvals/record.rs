//! What the audit log is told of one vote.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use weave_a2a::Error;
use weave_authz::{AuditLevel, AuditLog, Permit, Refusal};
use weave_client::approvals::{ApprovalAnswer, Vote};
use weave_guard::{Asker, refused};

use super::request::Request;

const RETRY: Duration = Duration::from_secs(1);
const TRIES: u32 = 600;

pub(super) struct VoteRecord {
    log: AuditLog,
    level: AuditLevel,
    permit: Arc<Permit>,
    details: Value,
    /// All that comes of the action, so that it can be erased.
    payload: Value,
}

impl VoteRecord {
    pub(super) fn new(asker: Asker<'_>, Request { stored, terms, .. }: &Request, vote: &Vote) -> Self {
        let (policy, task) = (asker.policy(), &stored.task);
        let log = policy.enforcer().audit().clone();
        let mut details = json!({
            "approval_id": stored.id,
            "task_id": task.id(),
            "capability": task.action(),
            "requester": terms.caller,
            "origin": terms.behalf.origin().unwrap_or(&terms.caller),
            "approver": vote.approver(),
            "decision": vote.decision,
        });
        if let Some(person) = vote.user.as_ref().or(vote.holder.as_ref()) {
            details["person"] = json!(person.to_string());
        }
        if vote.user.is_some() {
            details["gateway"] = json!(vote.caller);
        }
        if terms.quorum() > 1 {
            details["quorum"] = json!(terms.quorum());
        }
        let payload = match log.includes_approvals() {
            true => json!({
                "title": terms.title,
                "action": terms.action,
                "digest": terms.digest(),
                "feedback": vote.feedback,
            }),
            false => json!({"digest": terms.digest()}),
        };
        Self {
            log,
            level: policy.audit_level(task.action()),
            permit: asker.permit().clone(),
            details,
            payload,
        }
    }

    /// Returns once the attempt is on the disk.
    pub(super) async fn submit(&self) -> Result<(), Error> {
        self.write("APPROVAL_SUBMITTED").await.map_err(refused)?;
        self.log.sync(&self.permit).await.map_err(refused)
    }

    pub(super) async fn counted(mut self, answer: &ApprovalAnswer) {
        if answer.needed() > 0 {
            self.details["needed"] = json!(answer.needed());
            return self.conclude("APPROVAL_COUNTED").await;
        }
        if answer.votes().len() > 1 {
            self.details["approved_by"] = json!(Vec::from_iter(answer.approvers()));
        }
        self.conclude("APPROVAL_DECIDED").await;
    }

    pub(super) async fn too_late(self) {
        self.conclude("APPROVAL_TOO_LATE").await;
    }

    async fn write(&self, event: &str) -> Result<(), Refusal> {
        self.log.event_with_payload(event, self.level, &self.permit, &self.details, Some(&self.payload)).await
    }

    /// No vote is let in while the log fails, so few of these can be waiting.
    async fn conclude(self, event: &'static str) {
        let Err(refusal) = self.write(event).await else { return };
        tracing::error!(event, details = %self.details, problem = refusal.detail(), "an audit record is delayed");
        tokio::spawn(async move {
            for _ in 0..TRIES {
                tokio::time::sleep(RETRY).await;
                if self.write(event).await.is_ok() {
                    return;
                }
            }
        });
    }
}
