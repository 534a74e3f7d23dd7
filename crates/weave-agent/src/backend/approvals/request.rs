//! A stored request, and what its approvers are told of it.

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use weave_a2a::{Error, ErrorKind};
use weave_client::approvals::{ApprovalAnswer, ApprovalRequest, Vote, check_id};
use weave_guard::{Subject, observe::Decision};
use weave_tasks::{ApprovalStatus, StoredApproval};

use crate::{
    approvals::{Terms, Voter},
    backend::{TaskBackend, task_events::read_label},
};

pub(super) struct Request {
    pub(super) stored: StoredApproval,
    pub(super) terms: Terms,
    /// Without their feedback, which is for the capability.
    pub(super) votes: Vec<Vote>,
    /// How it ended, if it has.
    pub(super) outcome: Option<Decision>,
}

impl Request {
    pub(super) async fn find(backend: &TaskBackend, id: &str) -> Result<Option<Self>, Error> {
        check_id("id", id)?;
        backend.engine.approval(id).await?.map(Self::read).transpose()
    }

    pub(super) fn read(stored: StoredApproval) -> Result<Self, Error> {
        let (outcome, votes) = match &stored.status {
            ApprovalStatus::Pending => (None, read_votes(&stored.votes)?),
            ApprovalStatus::Decided(answer) => {
                let answer: ApprovalAnswer = parse(answer)?;
                (Some(answer.decision()), answer.votes().to_vec())
            }
            _ => (Some(Decision::Expired), Vec::new()),
        };
        Ok(Self { terms: parse(&stored.request)?, votes: without_feedback(votes), outcome, stored })
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::new(
            self.stored.task.action(),
            self.terms.input.as_ref().unwrap_or(&self.terms.action).clone(),
        )
    }

    pub(super) fn shown_to(self, voter: Voter<'_>) -> ApprovalRequest {
        let Self { stored, terms, votes, outcome } = self;
        ApprovalRequest {
            hindrance: voter.hindrance(&terms, &votes, Decision::Approved).filter(|_| outcome.is_none()),
            digest: terms.digest(),
            quorum: terms.quorum(),
            id: stored.id,
            task_id: stored.task.id().clone(),
            action: terms.action,
            title: terms.title,
            capability: stored.task.action().into(),
            requester: terms.caller,
            chain: terms.behalf.chain,
            chain_attested_by: terms.behalf.attested_by,
            user: terms.behalf.user,
            trace_id: read_label(&stored.task).map(|label| label.0.trace_id.to_string()),
            asked_at: stored.asked_at,
            expires_at: stored.expires_at,
            votes,
            outcome,
        }
    }

    /// What an approver who comes too late is told.
    pub(super) fn too_late(&self) -> Error {
        let Some(outcome) = self.outcome else { return not_open() };
        let deciders = self.votes.iter().filter(|vote| vote.decision == outcome);
        let by = Vec::from_iter(deciders.map(Vote::approver_name)).join(", ");
        let at = self.votes.last().map_or(self.stored.expires_at, |vote| vote.at);
        let message = match outcome {
            Decision::Approved => format!("the request was approved at {at} by {by}"),
            Decision::Rejected => format!("the request was rejected at {at} by {by}"),
            Decision::ChangesRequested => format!("changes were requested at {at} by {by}"),
            _ => format!("the request expired at {at}"),
        };
        Error::new(ErrorKind::TaskNotFound, message)
            .with_metadata("decision", outcome.to_string())
            .with_metadata("decidedAt", at.to_string())
            .with_metadata("decidedBy", by)
    }
}

pub(super) fn read_votes(stored: &[Arc<Value>]) -> Result<Vec<Vote>, Error> {
    stored.iter().map(|vote| parse(vote)).collect()
}

pub(super) fn without_feedback(votes: Vec<Vote>) -> Vec<Vote> {
    votes.into_iter().map(|vote| Vote { feedback: None, ..vote }).collect()
}

pub(super) fn not_open() -> Error {
    Error::new(
        ErrorKind::TaskNotFound,
        "no open approval request has that ID; it may be decided or expired, or its task has ended",
    )
}

/// The parser's own message may quote the action.
fn parse<T: DeserializeOwned>(stored: &Value) -> Result<T, Error> {
    Deserialize::deserialize(stored).map_err(|_| Error::internal("a stored approval request cannot be read"))
}
