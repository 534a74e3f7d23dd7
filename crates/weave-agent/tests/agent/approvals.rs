//! Approvals, from the capability that asks to the approver who answers.

mod audit;
mod deciding;
mod people;
mod quorums;
mod waiting;
mod webhook;

use std::time::Duration;

use serde_json::{Value, json};
use weave_a2a::{Client, ErrorKind, Task, TaskState};
use weave_agent::{
    AgentBuilder, Approval, ApprovalRequest, Approvals, CallError, Capability, Context, RunningAgent,
};

use crate::world::{Member, World, ask, task, until};

const REVIEWERS: &str = "spiffe://example.org/agent/reviewer-*";

/// The agent `worker`, called by one who fits the approvers' pattern too.
struct Office {
    world: World,
    worker: Member,
    caller: Client,
    agent: RunningAgent,
}

/// Asks about its input's `action`, and gives the answer.
fn deploy(name: &str) -> Capability {
    let deploy = |ctx: Context, input: Value| async move {
        let mut approval = Approval::of(&input["action"]).title(input["title"].as_str().unwrap_or_default());
        for pattern in input.get("approvers").unwrap_or(&json!([REVIEWERS])).as_array().unwrap() {
            approval = approval.approvers(pattern.as_str().unwrap());
        }
        let millis = |name: &str| input[name].as_u64().map(Duration::from_millis);
        approval = millis("expires_ms").into_iter().fold(approval, Approval::expires_in);
        approval = millis("timeout_ms").into_iter().fold(approval, Approval::timeout);
        approval = millis("signed_in_ms").into_iter().fold(approval, Approval::signed_in_within);
        approval = approval.quorum(input["quorum"].as_u64().unwrap_or(1).try_into()?);
        Ok(json!(ctx.approval(approval).await?))
    };
    Capability::new(name, deploy)
        .peer("spiffe://example.org/agent/reviewer-and-caller")
        .peer("spiffe://example.org/agent/gateway")
}

impl Office {
    async fn open() -> Self {
        Self::with(|worker| worker.builder()).await
    }

    async fn with(builder: impl FnOnce(&mut Member) -> AgentBuilder) -> Self {
        let world = World::new();
        let mut worker = world.member("worker");
        let builder =
            builder(&mut worker).capability(deploy("deploy").durable()).capability(deploy("fleeting"));
        let agent = worker.start(builder).await;
        let caller = world.member("reviewer-and-caller").outbound().client("worker").unwrap();
        Self { world, worker, caller, agent }
    }

    fn desk(&self, approver: &str) -> Approvals {
        self.world.member(approver).outbound().approvals("worker").unwrap()
    }

    async fn send(&self, capability: &str, input: Value) -> Task {
        task(self.caller.send_message(ask(capability, input)).await)
    }

    /// A waiting `deploy`, and its request's ID.
    async fn request(&self, action: Value) -> (Task, String) {
        let waiting = self.send("deploy", json!({"action": action})).await;
        let id = request_id(&waiting);
        (waiting, id)
    }

    /// The same, on other terms.
    async fn request_with(&self, input: Value) -> (Task, String) {
        let waiting = self.send("deploy", input).await;
        let id = request_id(&waiting);
        (waiting, id)
    }

    fn events(&self, event_type: &str) -> Vec<Value> {
        self.worker.audit.records().into_iter().filter(|record| record["event_type"] == event_type).collect()
    }

    async fn listed(&self, approver: &str) -> Vec<ApprovalRequest> {
        self.desk(approver).list("").await.unwrap().approvals
    }

    async fn ended(&self, task: &Task) -> Task {
        let read = async || self.caller.get_task(task.id.clone()).await.unwrap();
        until(async || read().await.status.state.is_terminal()).await;
        read().await
    }

    async fn output(&self, task: &Task) -> Value {
        let ended = self.ended(task).await;
        assert_eq!(ended.status.state, TaskState::Completed, "{}", ended.status.text());
        ended.artifacts[0].parts[0].data().unwrap()
    }
}

fn request_id(waiting: &Task) -> String {
    assert_eq!(waiting.status.state, TaskState::AuthRequired, "{}", waiting.status.text());
    waiting.status.message.as_ref().unwrap().metadata["approvalId"].as_str().unwrap().to_owned()
}

fn is_not_found<T>(outcome: Result<T, CallError>) -> bool {
    matches!(outcome, Err(CallError::Protocol(error)) if error.kind() == ErrorKind::TaskNotFound)
}

fn is_denied<T>(outcome: Result<T, CallError>) -> bool {
    matches!(outcome, Err(CallError::Denied { .. }))
}

#[tokio::test]
async fn a_task_that_returns_from_a_question_to_an_open_request_names_it_again() {
    let world = World::new();
    let worker = world.member("worker");
    let both = Capability::new("both", |ctx: Context, _: Value| async move {
        let id =
            ctx.request_approval(Approval::of(&"deploy").approvers("spiffe://example.org/user/*")).await?;
        ctx.ask(id).await?;
        std::future::pending::<weave_agent::Result<()>>().await
    });
    let _agent = worker.start(worker.builder().capability(both)).await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let id = task(client.send_message(ask("both", json!({}))).await).id;
    let status = async || client.get_task(id.clone()).await.unwrap().status;
    until(async || status().await.state == TaskState::InputRequired).await;
    let request = status().await.text();

    client.send_message(weave_a2a::Message::user("yes").with_task(id.clone())).await.unwrap();
    assert_eq!(status().await.state, TaskState::AuthRequired);
    assert_eq!(json!(status().await)["message"]["metadata"]["approvalId"], request);
}
