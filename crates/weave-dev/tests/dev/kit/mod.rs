//! The test kit, used as an agent's author would.

mod cluster;
mod faults;
mod policy;
mod recording;
mod rotation;

use std::{fs, sync::Arc, time::Duration};

use futures::TryStreamExt;
use tempfile::TempDir;
use tokio::sync::Semaphore;
use weave::{
    a2a::{self, EventStream, Update},
    agent::Outbound,
    prelude::*,
};
use weave_dev::kit::{self, Cluster};

const PATIENCE: Duration = Duration::from_secs(60);

/// Were any of its sockets or stores opened, the agent would not start.
const CONFIG: &str = r#"
agent: {name: library, trust_domain: books.example, description: Lends books}
identity: {spiffe_endpoint: "unix:///nowhere/agent.sock", allowed_trust_domains: [partner.example]}
authorization: {policy_files: [policy.rego]}
server: {host: 127.0.0.1, port: 1, public_url: "https://library.invalid"}
peers:
  desk: {spiffe_id: "spiffe://books.example/front/desk"}
  archive: {address: "127.0.0.1:1"}
standing:
  spiffe://books.example/front/desk: {capabilities: [lend], trust: 70}
"#;

const POLICY: &str = r#"package library

default allow := false

allow if {
    input.source_agent.name == "desk"
    input.trust >= 50
    input.arguments != "banned"
}

allow if input.caller_trust_domain == "partner.example"

allow if {
    input.direction == "outbound"
    input.target_agent.name == "archive"
}

deny_reason := "only the desk may borrow"
"#;

const DESK: &str = "spiffe://books.example/front/desk";

/// A folder with an agent's config and policy, as they would be deployed.
fn project() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weave.yaml"), CONFIG).unwrap();
    fs::write(folder.path().join("policy.rego"), POLICY).unwrap();
    folder
}

fn library(project: &TempDir) -> Agent {
    Agent::from_file(project.path().join("weave.yaml")).unwrap().capability(echo())
}

fn echo() -> Capability {
    Capability::new("echo", |_, text: String| async move { Ok(text) })
}

/// A `worker` that echoes, and counts to three with one number for each permit of the gate.
async fn worker() -> (Cluster, Arc<Semaphore>) {
    let gate = Arc::new(Semaphore::new(0));
    let agent = kit::agent("worker").unwrap().capability(echo()).capability(count(gate.clone()));
    (Cluster::start([agent]).await.unwrap(), gate)
}

fn count(gate: Arc<Semaphore>) -> Capability {
    Capability::new("count", move |ctx: Context, _: String| {
        let gate = gate.clone();
        async move {
            for number in 1..=3 {
                gate.acquire().await?.forget();
                ctx.chunk(number.to_string(), number == 3).await?;
            }
            Ok(())
        }
    })
}

async fn echoed(caller: &Outbound, target: &str) -> Result<String, CallError> {
    caller.call(target, "echo", "hello").timeout(PATIENCE).await
}

/// A stream of `count` that has had its first number.
async fn counting(caller: &Outbound, target: &str, gate: &Semaphore) -> EventStream {
    let message = Message::user("go").with_skill("count");
    let mut events = caller.client(target).unwrap().send_streaming_message(message).await.unwrap();
    gate.add_permits(1);
    assert_eq!(next_number(&mut events).await.unwrap().unwrap(), "1");
    events
}

async fn next_number(events: &mut EventStream) -> Result<Option<String>, a2a::Error> {
    while let Some(event) = in_time(events.try_next()).await? {
        if let Update::ArtifactUpdate(update) = event.update {
            return Ok(Some(update.artifact.text()));
        }
    }
    Ok(None)
}

async fn assert_counts_on(mut events: EventStream, gate: &Semaphore) {
    gate.add_permits(2);
    for expected in [Some("2"), Some("3"), None] {
        assert_eq!(next_number(&mut events).await.unwrap().as_deref(), expected);
    }
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it took too long")
}

/// The text of an error that must say that the callee was not reached.
#[track_caller]
fn unreachable<T: std::fmt::Debug>(outcome: Result<T, CallError>) -> String {
    match outcome {
        Err(CallError::Unreachable(error)) => error.to_string(),
        other => panic!("it should be unreachable, but is {other:?}"),
    }
}
