//! A LangGraph agent on the official SDK, behind `weave sidecar`.

use std::net::SocketAddr;

use futures::StreamExt;
use serde_json::{Value, json};
use weave::{
    Agent, Config,
    a2a::{Client, ErrorKind, EventStream, ListTasks, Message, SendMessage, Task, TaskState, Update},
    agent::{Capability, Context, RunningAgent},
};

use crate::harness::{Domain, Process, id, in_time};

/// The Python agent, its sidecar, and `directory`, the Rust agent that it consults.
struct Deployment {
    domain: Domain,
    python: Process,
    upstream: Value,
    directory: RunningAgent,
    sidecar: Option<(Process, SocketAddr)>,
    /// Where the Python agent finds `directory`.
    peer_url: String,
}

impl Deployment {
    async fn start() -> Self {
        let domain = Domain::new();
        let identify = Capability::new("identify", |ctx: Context, _: String| async move {
            let callers = ctx.chain().iter().chain([ctx.caller()]);
            Ok(callers.filter_map(|id| id.agent_name()).collect::<Vec<_>>().join(">"))
        });
        let directory = rust_agent(&domain, "directory", json!({}), identify).await;
        let mut python = Process::start(Process::python("graph/agent.py").env("LANGSMITH_TRACING", "false"));
        let upstream = python.report().await["url"].take();
        let mut deployment =
            Self { domain, python, upstream, directory, sidecar: None, peer_url: String::new() };
        deployment.start_sidecar().await;
        deployment
    }

    /// Kills the one before, if there is one. The Python agent runs on.
    async fn start_sidecar(&mut self) {
        self.sidecar = None;
        let sections = json!({
            "server": {"host": "127.0.0.1", "port": 0},
            "peers": peer("directory", self.directory.local_addr()),
            "sidecar": {"upstream": self.upstream, "egress": "127.0.0.1:0"},
        });
        let config = self.domain.config("graph", sections);
        let mut process = Process::start(Process::binary("weave").arg("--config").arg(config).arg("sidecar"));
        let address = process.wait_for(|line| line.strip_prefix("listening on https://")?.parse().ok()).await;
        let egress =
            process.wait_for(|line| line.strip_prefix("calls go out through ").map(str::to_owned)).await;
        self.peer_url = format!("{egress}/directory");
        self.python.ask(json!({"peer_url": self.peer_url})).await;
        self.sidecar = Some((process, address));
    }

    fn graph(&self) -> Value {
        peer("graph", self.sidecar.as_ref().unwrap().1)
    }

    async fn client(&self, name: &str, peers: Value, target: &str) -> Client {
        let config = Config::from_file(self.domain.config(name, json!({"peers": peers}))).unwrap();
        config.outbound().await.unwrap().client(target).unwrap()
    }

    async fn caller(&self, name: &str) -> Client {
        self.client(name, self.graph(), "graph").await
    }

    /// Whether any request reached the Python agent for `name`.
    async fn has_heard_from(&mut self, name: &str) -> bool {
        self.python.ask(json!({})).await["callers"].as_array().unwrap().contains(&json!(id(name)))
    }
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn a_rust_agent_streams_from_it_and_it_calls_a_rust_agent_back_with_the_chain() {
    let mut deployment = Deployment::start().await;
    let pass_on = Capability::new("plan", |ctx: Context, text: String| async move {
        let send = Message::user(text).with_skill("consult");
        let mut events = ctx.client("graph")?.send_streaming_message(send).await?;
        while let Some(event) = events.next().await {
            if let Update::ArtifactUpdate(chunk) = event?.update {
                ctx.chunk(chunk.artifact.text(), false).await?;
            }
        }
        Ok(())
    });
    let planner = rust_agent(&deployment.domain, "planner", deployment.graph(), pass_on).await;
    let alice = deployment.client("alice", peer("planner", planner.local_addr()), "planner").await;

    let mut events = in_time(alice.send_streaming_message(Message::user("go"))).await.unwrap();
    let mut task = Task::default();
    // The graph stands still until it is released, so this chunk did not wait for the task's end.
    follow(&mut events, &mut task, |task| task.output() == "asking;").await;
    deployment.python.ask(json!({"release": true})).await;
    follow(&mut events, &mut task, |task| task.status.state.is_terminal()).await;
    assert_eq!(outcome(&task), (TaskState::Completed, json!("asking;alice>planner>graph")));
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn a_denied_caller_never_reaches_it() {
    let mut deployment = Deployment::start().await;
    let outcast = deployment.caller("outcast").await;
    let message = || Message::user("let me in").with_skill("recall");
    let sent = in_time(outcast.send_message(message())).await.unwrap_err();
    let streamed = in_time(outcast.send_streaming_message(message())).await.err().unwrap();
    for refusal in [sent, streamed] {
        assert_eq!((refusal.kind(), refusal.message()), (ErrorKind::PermissionDenied, "outcasts stay out"));
        assert!(refusal.decision_id().is_some());
    }
    assert_eq!(deployment.python.ask(json!({})).await["callers"], json!([]));

    recall(&deployment.caller("alice").await, Message::user("hello")).await;
    assert!(deployment.has_heard_from("alice").await);
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn a_second_caller_cannot_touch_the_firsts_task_or_context_even_after_a_restart() {
    let mut deployment = Deployment::start().await;
    let alice = deployment.caller("alice").await;
    let done = recall(&alice, Message::user("secret")).await;
    let in_context = |text| Message::user(text).with_context(done.context_id.clone());
    let mut running = Task::default();
    let mut events =
        in_time(alice.send_streaming_message(in_context("plan").with_skill("consult"))).await.unwrap();
    follow(&mut events, &mut running, |task| task.output() == "asking;").await;
    drop((events, alice));

    let bob = deployment.caller("bob").await;
    finds_nothing(&bob, [&done, &running]).await;
    assert!(!deployment.has_heard_from("bob").await);
    assert_eq!(recall(&bob, in_context("one")).await.output(), "one;");

    deployment.start_sidecar().await;
    let (alice, bob) = (deployment.caller("alice").await, deployment.caller("bob").await);
    finds_nothing(&bob, [&done, &running]).await;
    assert_eq!(recall(&bob, in_context("two")).await.output(), "one;two;");

    // The first caller has lost nothing, and the token from before the restart still carries her chain.
    assert_eq!(outcome(&in_time(alice.get_task(done.id.clone())).await.unwrap()), outcome(&done));
    let mut events = in_time(alice.subscribe(running.id.clone())).await.unwrap();
    deployment.python.ask(json!({"release": true})).await;
    follow(&mut events, &mut running, |task| task.status.state.is_terminal()).await;
    assert_eq!(outcome(&running), (TaskState::Completed, json!("asking;alice>graph")));
    assert_eq!(recall(&alice, in_context("more")).await.output(), "secret;plan;more;");
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn adk_calls_through_the_egress_with_a_tasks_token_and_not_without() {
    let (mut deployment, mut adk) = (Deployment::start().await, crate::adk::client().await);
    let (alice, mut task) = (deployment.caller("alice").await, Task::default());
    let mut events =
        in_time(alice.send_streaming_message(Message::user("go").with_skill("consult"))).await.unwrap();
    follow(&mut events, &mut task, |task| task.output() == "asking;").await;

    let mut command = json!({"url": deployment.peer_url, "text": "Who is calling?"});
    let refused = adk.ask(command.clone()).await;
    assert!(refused["errors"].to_string().contains("403"), "{refused}");
    command["headers"] = json!({"X-Weave-Token": deployment.python.ask(json!({})).await["token"]});
    assert_eq!(adk.ask(command).await, json!({"texts": ["alice>graph"], "errors": []}));
}

async fn finds_nothing(stranger: &Client, tasks: [&Task; 2]) {
    for Task { id, context_id, .. } in tasks {
        let mut referring = Message::user("what was that?").with_skill("recall");
        referring.reference_task_ids.push(id.clone());
        let refusals = [
            in_time(stranger.get_task(id.clone())).await.err(),
            in_time(stranger.cancel_task(id.clone())).await.err(),
            in_time(stranger.subscribe(id.clone())).await.err(),
            in_time(stranger.send_message(Message::user("mine now").with_task(id.clone()))).await.err(),
            in_time(stranger.send_message(referring)).await.err(),
        ];
        assert_eq!(refusals.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::TaskNotFound); 5]);

        for context in [None, Some(context_id.clone())] {
            let mut list = ListTasks::default();
            list.context_id = context;
            assert!(
                in_time(stranger.list_tasks(list)).await.unwrap().tasks.iter().all(|task| task.id != *id)
            );
        }
    }
}

async fn rust_agent(domain: &Domain, name: &str, peers: Value, capability: Capability) -> RunningAgent {
    let config = domain.config(name, json!({"server": {"host": "127.0.0.1", "port": 0}, "peers": peers}));
    Agent::from_file(config).unwrap().capability(capability).start().await.unwrap()
}

fn peer(name: &str, address: SocketAddr) -> Value {
    json!({name: {"spiffe_id": id(name), "address": address}})
}

async fn recall(caller: &Client, message: Message) -> Task {
    let send = SendMessage::from(message.with_skill("recall"));
    in_time(caller.send_message(send)).await.unwrap().into_task().unwrap()
}

async fn follow(events: &mut EventStream, task: &mut Task, is_far_enough: impl Fn(&Task) -> bool) {
    while !is_far_enough(task) {
        let event =
            in_time(events.next()).await.unwrap_or_else(|| panic!("the stream ended at {:?}", outcome(task)));
        task.apply(event.unwrap().update);
    }
}

fn outcome(task: &Task) -> (TaskState, Value) {
    (task.status.state, task.output())
}
