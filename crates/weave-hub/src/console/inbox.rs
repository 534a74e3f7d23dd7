//! Approvals, read from and answered at the agent that waits. The hub sees neither action nor answer.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use weave_a2a::Timestamp;
use weave_agent::{ApprovalAnswer, ApprovalDecision, ApprovalRequest, Approvals, Decision};
use weave_id::SpiffeId;

use super::{
    api::{AGENT_PATIENCE, AGENT_TIMEOUT, Answer, Body, Operator},
    problem::Problem,
};

/// What an agent built on Weave lets a capability ask about.
const MAX_ACTION_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Whose {
    agent: SpiffeId,
    #[serde(default)]
    page_token: String,
}

/// One of the agent's own pages, which may be empty before the last.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Inbox {
    requests: Vec<Shown>,
    next_page_token: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Shown {
    id: String,
    task_id: String,
    title: String,
    capability: String,
    requester: SpiffeId,
    chain: Vec<SpiffeId>,
    chain_attested_by: Option<SpiffeId>,
    expires_at: Timestamp,
    /// As text, since a browser's JSON would round large integers.
    action: String,
    digest: String,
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

pub(super) async fn list(State(operator): State<Operator>, Body(whose): Body<Whose>) -> Answer<Inbox> {
    let approvals = approvals_of(&operator, &whose.agent)?;
    let page = timeout(AGENT_TIMEOUT, approvals.list(&whose.page_token))
        .await
        .map_err(|_| Problem::timed_out())??;
    let requests = page.approvals.into_iter().map(show).collect::<Result<_, _>>()?;
    Ok(Json(Inbox { requests, next_page_token: page.next_page_token }))
}

pub(super) async fn decide(
    State(operator): State<Operator>,
    Body(verdict): Body<Verdict>,
) -> Answer<ApprovalAnswer> {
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
    let approvals = approvals_of(&operator, &agent)?;
    let answer = timeout(AGENT_TIMEOUT, approvals.decide(approval_decision.digest(digest))).await;
    Ok(Json(answer.map_err(|_| Problem::timed_out())??))
}

fn approvals_of(operator: &Operator, agent: &SpiffeId) -> Result<Approvals, Problem> {
    Ok(operator.outbound.approvals(agent.as_str())?.with_patience(AGENT_PATIENCE))
}

fn show(mut request: ApprovalRequest) -> Result<Shown, Problem> {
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
    Ok(Shown {
        id: request.id,
        task_id: request.task_id.to_string(),
        title: request.title,
        capability: request.capability,
        requester: request.requester,
        chain: request.chain,
        chain_attested_by: request.chain_attested_by,
        expires_at: request.expires_at,
        action: format!("{:#}", request.action),
        digest: request.digest,
    })
}
