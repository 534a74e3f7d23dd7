//! Our client, with policy and SPIFFE verification on, calls agents built on the official SDKs.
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

/// An agent that our config knows as the peer `sdk`.
struct Callee {
    outbound: Outbound,
    client: Client,
    _agent: Server,
    _domain: Domain,
}

impl Callee {
    async fn start(script: Command, real_name: &str) -> Self {
        let domain = Domain::new();
        let agent = domain.sdk_agent(script, real_name).await;
        Self::at(agent, domain).await
    }

    async fn at(agent: Server, domain: Domain) -> Self {
        let peers = json!({"sdk": {"spiffe_id": id("sdk").as_str(), "address": agent.address}});
        let config = Config::from_file(domain.config("caller", json!({"peers": peers}))).unwrap();
        let outbound = config.outbound().await.unwrap();
        Self { client: outbound.client("sdk").unwrap(), outbound, _agent: agent, _domain: domain }
    }

    async fn send(&self, send: impl Into<SendMessage>) -> Task {
        in_time(self.client.send_message(send)).await.unwrap().into_task().unwrap()
    }

    async fn call(&self, skill: &str, text: &str) -> Result<String, CallError> {
        in_time(async { self.outbound.call("sdk", skill, &text).await }).await
    }
}

macro_rules! agents {
    ($($name:ident: $check:expr,)*) => {$(
        #[tokio::test]
        #[ignore = "needs the SDKs; run by cargo xtask interop"]
        async fn $name() {
            $check.await;
        }
    )*};
}

agents! {
    python_jsonrpc: check(v1("JSONRPC")),
    python_rest: check(v1("HTTP+JSON")),
    python_grpc: check(v1("GRPC")),
    python_v0_3: check(Process::python("v0_3/agent.py")),
    python_jsonrpc_behind_the_sidecar: check_behind_sidecar(v1("JSONRPC")),
    python_rest_behind_the_sidecar: check_behind_sidecar(v1("HTTP+JSON")),
    python_v0_3_behind_the_sidecar: check_behind_sidecar(Process::python("v0_3/agent.py")),
    go_jsonrpc: check(Process::go(&["agent", "JSONRPC"])),
    go_rest: check(Process::go(&["agent", "HTTP+JSON"])),
    go_grpc: check(Process::go(&["agent", "GRPC"])),
    go_jsonrpc_behind_the_sidecar: check_behind_sidecar(Process::go(&["agent", "JSONRPC"])),
    node_jsonrpc: check(Process::node_agent("JSONRPC")),
    node_rest: check(Process::node_agent("HTTP+JSON")),
    node_jsonrpc_behind_the_sidecar: check_behind_sidecar(Process::node_agent("JSONRPC")),
    java_v0_3_behind_the_sidecar: check_behind_sidecar(Process::java("Agent")),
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

fn v1(binding: &str) -> Command {
    let mut script = Process::python("a2a_agent.py");
    script.arg(binding);
    script
}

async fn check(script: Command) {
    check_callee(&Callee::start(script, "sdk").await).await;
}

async fn check_behind_sidecar(script: Command) {
    let domain = Domain::new();
    let (sidecar, _upstream) = domain.behind_sidecar(script, "sdk").await;
    let callee = Callee::at(sidecar, domain).await;
    check_callee(&callee).await;

    // With no skill the agent's code raises, once it has made its task. Go's SDK may report the error before the task.
    match in_time(callee.client.send_message(Message::user("which?"))).await {
        Ok(raised) => assert_eq!(raised.into_task().unwrap().status.state, TaskState::Failed),
        Err(error) => assert_eq!(error.message(), "the agent behind the sidecar failed"),
    }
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
