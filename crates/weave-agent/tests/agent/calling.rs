pub(crate) mod answers;
mod cancels;
pub(crate) mod denials;
mod detached;
pub(crate) mod foreign;
pub(crate) mod line;
mod outages;
mod waits;

use std::time::Duration;

use serde_json::json;
use weave_a2a::ErrorKind;
use weave_agent::CallError;

use crate::world::{World, ask, id, task};

#[tokio::test]
async fn each_way_for_a_call_to_fail_is_its_own_error() {
    let world = World::new();
    let agent = world.member("worker").serve().await;
    world.place("impostor", &agent);
    let outbound = world.member("alice").outbound();
    let call = |target, capability, input| outbound.call::<_, u32>(target, capability, &input);

    assert!(matches!(
        call("worker", "gated", json!(1)).timeout(Duration::from_millis(50)).await,
        Err(CallError::TimedOut(_))
    ));
    assert!(matches!(call("worker", "admin", json!({})).await, Err(CallError::Denied { .. })));
    assert!(matches!(call("worker", "fail", json!(false)).await, Err(CallError::Failed(_))));
    assert!(matches!(call("worker", "greet", json!({})).await, Err(CallError::Waiting(_))));
    assert!(matches!(call("worker", "add", json!({})).await, Err(CallError::Protocol(_))));
    assert!(matches!(call("worker", "echo", json!("text")).await, Err(CallError::Output { .. })));
    assert!(matches!(call("no such name", "echo", json!("")).await, Err(CallError::UnknownTarget { .. })));
    let unreachable = |error| {
        if let Err(CallError::Unreachable(error)) = error { error.kind() } else { panic!("{error:?}") }
    };
    assert_eq!(unreachable(call("nowhere", "echo", json!("")).await), ErrorKind::Unreachable);
    assert_eq!(unreachable(call("impostor", "echo", json!("")).await), ErrorKind::Untrusted);
}

#[tokio::test]
async fn a_capability_calls_onward_as_its_own_agent_and_under_its_policy() {
    let world = World::new();
    let (relay, worker) = (world.member("relay"), world.member("worker"));
    let _agents = (relay.serve().await, worker.serve().await);
    let client = world.member("alice").outbound().client("relay").unwrap();

    assert_eq!(task(client.send_message(ask("relay", json!("worker"))).await).output(), id("relay").as_str());
    let asked = relay.policy.last();
    assert_eq!(
        [&asked["direction"], &asked["action"], &asked["target_agent"]["name"]],
        ["outbound", "whoami", "worker"]
    );

    worker.policy.deny_all();
    let denied = task(client.send_message(ask("relay", json!("worker"))).await).status.text();
    assert!(
        denied.starts_with("a call to another agent was denied by the callee's policy: closed today"),
        "{denied}"
    );

    let lost = task(client.send_message(ask("relay", json!("nowhere"))).await).status.text();
    assert_eq!(lost, "a call to another agent could not reach it");
}
