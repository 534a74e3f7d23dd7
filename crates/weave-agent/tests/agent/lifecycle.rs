use std::time::Duration;

use serde_json::json;
use weave_a2a::{ListTasks, TaskState};
use weave_agent::{CallError, HealthStatus, StartError};
use weave_identity::Credentials;

use crate::world::{World, ask, next, task, until};

#[tokio::test]
async fn health_names_the_component_that_is_unwell() {
    let world = World::new();
    let worker = world.member("worker");
    let agent = worker.serve().await;
    assert_eq!(
        json!(agent.health().await),
        json!({
            "status": "healthy",
            "spiffe_id": "spiffe://example.org/agent/worker",
            "components": {"identity": "healthy", "authorization": "healthy", "audit": "healthy", "tasks": "healthy", "server": "running"},
            "held_tasks": 0,
        })
    );

    worker.provider.set(Credentials::withdrawn("entry deleted", world.ca.bundles()));
    let health = agent.health().await;
    assert_eq!(health.status, HealthStatus::Degraded);
    assert!(health.components["identity"].contains("entry deleted"));
    assert!(matches!(worker.builder().start().await, Err(StartError::Identity(_))));

    agent.stop().await;
    assert_eq!(agent.health().await.status, HealthStatus::Stopped);
}

#[tokio::test]
async fn a_stop_lets_running_work_end_and_takes_no_more() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    let agent = worker.serve().await;
    let client = alice.outbound().client("worker").unwrap();

    let stop_midway = async {
        until(async || client.list_tasks(ListTasks::default()).await.unwrap().total_size == 1).await;
        tokio::join!(biased; agent.stop(), async {
            let late = alice.outbound().call::<_, String>("worker", "echo", "late").await;
            assert!(matches!(late, Err(CallError::Unreachable(_))), "{late:?}");
            worker.gate.add_permits(2);
        });
    };
    let (reply, ()) = tokio::join!(client.send_message(ask("gated", json!(2))), stop_midway);
    assert_eq!(task(reply).output(), "1,2,");
}

#[tokio::test]
async fn work_that_outlasts_the_drain_fails_with_the_reason() {
    let world = World::new();
    let worker = world.member("worker");
    let agent = worker
        .start(worker.builder().capabilities(worker.capabilities()).drain_timeout(Duration::from_millis(20)))
        .await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let mut events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();

    agent.stop().await;
    let mut seen = weave_a2a::Task::default();
    while let Some(event) = next(&mut events).await {
        seen.apply(event.unwrap().update);
    }
    assert_eq!(
        (seen.status.state, seen.status.text().as_str()),
        (TaskState::Failed, "the agent stopped before the task was done")
    );
}
