//! What the page may ask. Each route is a POST of JSON, and stands for one question to the hub or to an agent.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, FromRequest, Request},
    http::StatusCode,
    routing::post,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use weave_id::SpiffeId;

use super::{
    inbox,
    problem::Problem,
    tasks,
    visitor::{Operator, Visitor},
};
use crate::{
    AgentPage, DecisionPage, DecisionQuery, EdgeList, HubChanges, HubClient, Query, RunList, RunQuery,
    RunTree, Standing, StandingChange,
};

const MAX_BODY_BYTES: usize = 64 << 10;
pub(super) const AGENT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const AGENT_PATIENCE: Duration = Duration::from_secs(3);

/// A request's JSON, refused in the form that the page reads if it does not fit.
pub(super) struct Body<T>(pub(super) T);

pub(super) type Answer<T> = Result<Json<T>, Problem>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Trace {
    trace_id: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subject {
    subject: SpiffeId,
}

pub(super) fn routes(drain: CancellationToken) -> Router {
    let changes_until_drained = move |operator: Operator, last: Body<Option<HubChanges>>| async move {
        let stopping = || Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the console is stopping"));
        drain.run_until_cancelled(changes(operator, last)).await.unwrap_or_else(stopping)
    };
    Router::new()
        .route("/api/session", post(session))
        .route("/api/changes", post(changes_until_drained))
        .route("/api/agents", post(agents))
        .route("/api/standing", post(standing))
        .route("/api/set-standing", post(set_standing))
        .route("/api/edges", post(edges))
        .route("/api/runs", post(runs))
        .route("/api/run", post(run))
        .route("/api/decisions", post(decisions))
        .route("/api/approvals", post(inbox::list))
        .route("/api/decide", post(inbox::decide))
        .route("/api/tasks", post(tasks::list))
        .route("/api/task", post(tasks::inspect))
        .route("/api/task-payloads", post(tasks::payloads))
        .route("/api/cancel-task", post(tasks::cancel))
        .route("/api/rerun-task", post(tasks::rerun))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn session(Visitor { outbound, user, hub }: Visitor) -> Json<Value> {
    Json(json!({
        "operator": outbound.id(),
        "hub": hub.as_ref().map(HubClient::id),
        "idTemplate": outbound.roster().id_template(),
        "isOperator": hub.is_some(),
        "user": user,
    }))
}

/// Each tab brings its last answer, so the console keeps nothing for any of them.
async fn changes(operator: Operator, Body(last): Body<Option<HubChanges>>) -> Answer<HubChanges> {
    Ok(Json(operator.hub.watch(last.as_ref()).await?))
}

async fn agents(operator: Operator, Body(query): Body<Query>) -> Answer<AgentPage> {
    Ok(Json(operator.hub.discover(&query.include_suspended(true)).await?))
}

/// For an ID that is not registered, such as a person's. A listed agent comes with its standing.
async fn standing(operator: Operator, Body(Subject { subject }): Body<Subject>) -> Answer<Value> {
    let all = operator.hub.watch_standing("").await?.standings;
    Ok(Json(json!({"standing": all.iter().rfind(|standing| standing.subject == subject)})))
}

async fn set_standing(operator: Operator, Body(change): Body<StandingChange>) -> Answer<Standing> {
    Ok(Json(operator.hub.set_standing(&change).await?))
}

async fn edges(operator: Operator) -> Answer<EdgeList> {
    Ok(Json(operator.hub.edges().await?))
}

async fn runs(operator: Operator, Body(query): Body<RunQuery>) -> Answer<RunList> {
    Ok(Json(operator.hub.runs(&query).await?))
}

async fn run(operator: Operator, Body(trace): Body<Trace>) -> Answer<RunTree> {
    let tree = operator.hub.run(&trace.trace_id).await?;
    tree.map(Json).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the hub holds no record of this run"))
}

async fn decisions(operator: Operator, Body(query): Body<DecisionQuery>) -> Answer<DecisionPage> {
    Ok(Json(operator.hub.decisions(&query).await?))
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        match Json::<T>::from_request(request, state).await {
            Ok(Json(body)) => Ok(Self(body)),
            Err(rejection) => Err(Problem::new(rejection.status(), &rejection.body_text())),
        }
    }
}
