//! Our client, with policy and SPIFFE verification on, calls agents built on the official SDK.
//! Each agent offers one binding, which the client has to find in its card.

use std::process::Command;

use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use weave::{
    Config,
    a2a::{Client, ErrorKind, Message, SendMessage, Task, TaskState, Update},
    agent::{CallError, Outbound},
};

use crate::harness::{Domain, Process, Server, id, in_time};

/// A Python agent, which our config knows as the peer `python`.
struct Callee {
    outbound: Outbound,
    client: Client,
    _agent: Server,
    _domain: Domain,
}

impl Callee {
    async fn start(script: Command, real_name: &str) -> Self {
        let domain = Domain::new();
        let agent = domain.python_agent(script, real_name).await;
        Self::at(agent, domain).await
    }

    async fn at(agent: Server, domain: Domain) -> Self {
        let peers = json!({"python": {"spiffe_id": id("python").as_str(), "address": agent.address}});
        let config = Config::from_file(domain.config("caller", json!({"peers": peers}))).unwrap();
        let outbound = config.outbound().await.unwrap();
        Self { client: outbound.client("python").unwrap(), outbound, _agent: agent, _domain: domain }
    }

    async fn send(&self, send: impl Into<SendMessage>) -> Task {
        in_time(self.client.send_message(send)).await.unwrap().into_task().unwrap()
    }

    async fn call(&self, skill: &str, text: &str) -> Result<String, CallError> {
        in_time(async { self.outbound.call("python", skill, &text).await }).await
    }
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn our_client_calls_an_sdk_agent_over_jsonrpc() {
    check(v1("JSONRPC")).await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn our_client_calls_an_sdk_agent_over_rest() {
    check(v1("HTTP+JSON")).await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn our_client_calls_an_sdk_agent_over_grpc() {
    check(v1("GRPC")).await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn our_client_calls_a_v0_3_sdk_agent() {
    check(Process::python("v0_3/agent.py")).await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn our_client_refuses_an_sdk_agent_with_another_id() {
    let callee = Callee::start(v1("JSONRPC"), "impostor").await;
    let error =
        in_time(callee.client.send_message(Message::user("hi").with_skill("shout"))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Untrusted, "{error:?}");
    assert!(format!("{error:?}").contains("/agent/impostor"), "{error:?}");
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn an_sdk_agent_on_jsonrpc_works_the_same_behind_the_sidecar() {
    check_behind_sidecar(v1("JSONRPC")).await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn an_sdk_agent_on_rest_works_the_same_behind_the_sidecar() {
    check_behind_sidecar(v1("HTTP+JSON")).await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn a_v0_3_sdk_agent_works_the_same_behind_the_sidecar() {
    check_behind_sidecar(Process::python("v0_3/agent.py")).await;
}

fn v1(binding: &str) -> Command {
    let mut script = Process::python("a2a_agent.py");
    script.arg(binding);
    script
}

async fn check(script: Command) {
    check_callee(&Callee::start(script, "python").await).await;
}

async fn check_behind_sidecar(script: Command) {
    let domain = Domain::new();
    let (sidecar, _upstream) = domain.behind_sidecar(script, "python").await;
    let callee = Callee::at(sidecar, domain).await;
    check_callee(&callee).await;

    // With no skill the agent's code raises, once it has made its task.
    let raised = callee.send(Message::user("which?")).await;
    assert_eq!(raised.status.state, TaskState::Failed);
}

async fn check_callee(callee: &Callee) {
    sends_and_gets_the_task_again(callee).await;
    streams(callee).await;
    continues_a_task_that_asks_for_input(callee).await;
    cancels_a_task_and_its_subscription_ends(callee).await;
}

async fn sends_and_gets_the_task_again(callee: &Callee) {
    let task = callee.send(Message::user("héllo").with_skill("shout")).await;
    assert_eq!((task.status.state, task.output()), (TaskState::Completed, json!("HÉLLO")));
    assert_eq!(in_time(callee.client.get_task(task.id.clone())).await.unwrap(), task);
    assert_eq!(callee.call("shout", "typed").await.unwrap(), "TYPED");

    let denied = callee.call("whoami", "me").await.unwrap_err();
    assert!(matches!(denied, CallError::Denied { .. }), "{denied:?}");
}

async fn streams(callee: &Callee) {
    let stream = in_time(callee.client.send_streaming_message(Message::user("wea\n✓").with_skill("spell")));
    let events: Vec<_> = in_time(stream.await.unwrap().try_collect()).await.unwrap();
    assert!(matches!(events[0].update, Update::Task(_)), "{events:?}");

    let (mut task, mut chunks) = (Task::default(), Vec::new());
    for event in events {
        if let Update::ArtifactUpdate(chunk) = &event.update {
            chunks.push(chunk.artifact.text());
        }
        task.apply(event.update);
    }
    assert_eq!(chunks, ["w", "e", "a", "\n", "✓"]);
    assert_eq!((task.status.state, task.output()), (TaskState::Completed, json!("wea\n✓")));
}

async fn continues_a_task_that_asks_for_input(callee: &Callee) {
    let asking = callee.send(Message::user("knock").with_skill("greet")).await;
    assert_eq!((asking.status.state, &*asking.status.text()), (TaskState::InputRequired, "Who is there?"));

    let done = callee.send(Message::user("Ada").with_task(asking.id.clone())).await;
    assert_eq!((done.status.state, done.output()), (TaskState::Completed, json!("Hello, Ada")));
    assert_eq!((done.id, done.context_id), (asking.id, asking.context_id));
}

async fn cancels_a_task_and_its_subscription_ends(callee: &Callee) {
    let task =
        callee.send(SendMessage::from(Message::user("on").with_skill("wait")).returning_immediately()).await;
    let mut events = in_time(callee.client.subscribe(task.id.clone())).await.unwrap();
    assert_eq!(in_time(events.next()).await.unwrap().unwrap().update.task_id(), Some(&task.id));

    let canceled = in_time(callee.client.cancel_task(task.id)).await.unwrap();
    assert_eq!(canceled.status.state, TaskState::Canceled);
    let rest: Vec<_> = in_time(events.try_collect()).await.unwrap();
    assert_eq!(rest.last().unwrap().update.state(), Some(TaskState::Canceled));

    let done = callee.send(Message::user("hi").with_skill("shout")).await;
    let too_late = in_time(callee.client.cancel_task(done.id)).await.unwrap_err();
    assert_eq!(too_late.kind(), ErrorKind::TaskNotCancelable, "{too_late:?}");
}
