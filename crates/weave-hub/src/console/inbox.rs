//! Approvals, read from and answered at the agent that waits. The hub sees neither action nor answer.

use axum::{Json, http::StatusCode};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use weave_a2a::ErrorKind;
use weave_agent::{
    ApprovalAnswer, ApprovalDecision, ApprovalPage, ApprovalRequest, Approvals, CallError, Decision,
};
use weave_id::SpiffeId;

use super::{
    api::{AGENT_PATIENCE, AGENT_TIMEOUT, Answer, Body},
    problem::Problem,
    visitor::Visitor,
};

/// What an agent built on Weave lets a capability ask about.
const MAX_ACTION_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Whose {
    agent: SpiffeId,
    #[serde(default)]
    page_token: String,
    /// Reads only this request, even if it has ended.
    id: Option<String>,
}

/// One of the agent's own pages, which may be empty before the last.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Inbox {
    /// Each action is JSON text, since a browser's JSON would round large integers.
    requests: Vec<ApprovalRequest>,
    next_page_token: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Verdict {
    agent: SpiffeId,
    id: String,
    /// Required here, so that an answer counts only for the action that was on the screen.
    digest: String,
    decision: Decision,
    #[serde(default)]
    feedback: String,
}

pub(super) async fn list(visitor: Visitor, Body(whose): Body<Whose>) -> Answer<Inbox> {
    let approvals = approvals_of(&visitor, &whose.agent)?;
    let reading = async {
        let Some(id) = &whose.id else { return approvals.list(&whose.page_token).await };
        let approvals = Vec::from_iter(approvals.get(id).await?);
        Ok(ApprovalPage { approvals, next_page_token: String::new() })
    };
    let page = match timeout(AGENT_TIMEOUT, reading).await.map_err(|_| Problem::timed_out())? {
        // It is not built on Weave, or cannot be asked for a person, so nothing waits there for this one.
        Err(CallError::Protocol(error))
            if matches!(error.kind(), ErrorKind::MethodNotFound | ErrorKind::UnsupportedOperation) =>
        {
            return Ok(Json(Inbox::default()));
        }
        page => page?,
    };
    let requests = page.approvals.into_iter().map(show).collect::<Result<_, _>>()?;
    Ok(Json(Inbox { requests, next_page_token: page.next_page_token }))
}

pub(super) async fn decide(visitor: Visitor, Body(verdict): Body<Verdict>) -> Answer<ApprovalAnswer> {
    let Verdict { agent, id, digest, decision, feedback } = verdict;
    let approval_decision = match decision {
        Decision::Approved => ApprovalDecision::approve(id),
        Decision::Rejected => ApprovalDecision::reject(id),
        Decision::ChangesRequested => ApprovalDecision::request_changes(id, ""),
        _ => {
            let problem = "decision must be approved, rejected or changes_requested";
            return Err(Problem::new(StatusCode::BAD_REQUEST, problem));
        }
    };
    let approval_decision =
        if feedback.is_empty() { approval_decision } else { approval_decision.feedback(feedback) };
    let approvals = approvals_of(&visitor, &agent)?;
    let answer = timeout(AGENT_TIMEOUT, approvals.decide(approval_decision.digest(digest))).await;
    Ok(Json(answer.map_err(|_| Problem::timed_out())??))
}

fn approvals_of(visitor: &Visitor, agent: &SpiffeId) -> Result<Approvals, Problem> {
    Ok(visitor.outbound.approvals(agent.as_str())?.with_patience(AGENT_PATIENCE))
}

fn show(mut request: ApprovalRequest) -> Result<ApprovalRequest, Problem> {
    request.action.sort_all_objects();
    let compact = request.action.to_string();
    if compact.len() > MAX_ACTION_BYTES {
        return Err(Problem::new(StatusCode::BAD_GATEWAY, "the agent sent an action of over 64 KiB"));
    }
    if !request.is_consistent() {
        return Err(Problem::new(
            StatusCode::BAD_GATEWAY,
            "the agent sent an action that its digest is not of",
        ));
    }
    Ok(ApprovalRequest { action: format!("{:#}", request.action).into(), ..request })
}
