//! An agent's tasks, read from and steered at that agent. The hub sees none of it.

use axum::{Json, http::StatusCode};
use serde::Deserialize;
use tokio::time::timeout;
use weave_a2a::{ErrorKind, TaskId};
use weave_agent::{
    CallError,
    operator::{self, Payload, TaskDetails, TaskFilter, TaskSummary, TaskSummaryPage},
};
use weave_id::SpiffeId;

use super::{
    api::{AGENT_PATIENCE, AGENT_TIMEOUT, Answer, Body},
    problem::Problem,
    visitor::Operator,
};

/// Indenting can make deep JSON a hundred times as long, so only this much of one answer is indented.
const MAX_INDENTED_BYTES: usize = 128 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Listing {
    agent: SpiffeId,
    #[serde(default)]
    filter: TaskFilter,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Named {
    agent: SpiffeId,
    id: TaskId,
}

pub(super) async fn list(
    operator: Operator,
    Body(Listing { agent, filter }): Body<Listing>,
) -> Answer<TaskSummaryPage> {
    answer(tasks_of(&operator, &agent)?.list(&filter)).await
}

pub(super) async fn inspect(operator: Operator, Body(task): Body<Named>) -> Answer<TaskDetails> {
    answer(tasks_of(&operator, &task.agent)?.inspect(task.id)).await.map(payloads_as_text)
}

pub(super) async fn payloads(operator: Operator, Body(task): Body<Named>) -> Answer<TaskDetails> {
    answer(tasks_of(&operator, &task.agent)?.inspect_with_payloads(task.id)).await.map(payloads_as_text)
}

pub(super) async fn cancel(operator: Operator, Body(task): Body<Named>) -> Answer<TaskSummary> {
    answer(tasks_of(&operator, &task.agent)?.cancel(task.id)).await
}

pub(super) async fn rerun(operator: Operator, Body(task): Body<Named>) -> Answer<TaskSummary> {
    answer(tasks_of(&operator, &task.agent)?.rerun(task.id)).await
}

fn tasks_of(operator: &Operator, agent: &SpiffeId) -> Result<operator::Operator, Problem> {
    Ok(operator.outbound.operator(agent.as_str())?.with_patience(AGENT_PATIENCE))
}

async fn answer<T>(asking: impl Future<Output = Result<T, CallError>>) -> Answer<T> {
    match timeout(AGENT_TIMEOUT, asking).await.map_err(|_| Problem::timed_out())? {
        // A status of its own, so that the page can say that nothing was done.
        Err(CallError::Protocol(cause))
            if matches!(cause.kind(), ErrorKind::UnsupportedOperation | ErrorKind::TaskNotCancelable) =>
        {
            Err(Problem::new(StatusCode::CONFLICT, cause.message()))
        }
        answer => Ok(Json(answer?)),
    }
}

/// A browser's JSON would round large integers.
fn payloads_as_text(Json(mut task): Json<TaskDetails>) -> Json<TaskDetails> {
    let own = task.payloads.iter_mut().flat_map(|all| [&mut all.input, &mut all.status, &mut all.output]);
    let actions = task.approvals.iter_mut().filter_map(|request| request.action.as_mut());
    let results = task.steps.iter_mut().filter_map(|step| step.result.as_mut());
    let mut room = MAX_INDENTED_BYTES;
    for payload in own.chain(actions).chain(results) {
        let Payload::Value(value) = payload else { continue };
        let mut text = value.to_string();
        if let Some(left) = room.checked_sub(text.len()) {
            (room, text) = (left, format!("{value:#}"));
        }
        *value = text.into();
    }
    Json(task)
}
