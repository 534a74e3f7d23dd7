//! Open calls end with the trust behind them, and resume while it lasts.

mod roots;

use std::time::Duration;

use serde_json::json;
use weave_a2a::{ErrorKind, ListTasks, Task, TaskState};
use weave_agent::{CallError, Capability, Side};
use weave_identity::Credentials;

use crate::world::{Member, World, ask, id, next, task, until};

#[tokio::test]
async fn a_stream_ends_when_either_policy_stops_allowing_it_and_the_work_goes_on() {
    for side in [Side::Caller, Side::Callee] {
        let world = World::new();
        let (worker, alice) = (world.member("worker"), world.member("alice"));
        let _agent = worker.serve().await;
        let client = alice.outbound().client("worker").unwrap();
        let mut events = client.send_streaming_message(ask("gated", json!(2))).await.unwrap();
        let task_id = next(&mut events).await.unwrap().unwrap().update.task_id().unwrap().clone();
        let working = next(&mut events).await.unwrap().unwrap();

        let policy = if side == Side::Caller { &alice.policy } else { &worker.policy };
        policy.deny_all();
        let error = CallError::from(next(&mut events).await.unwrap().unwrap_err());
        assert!(matches!(error, CallError::Denied { side: denier, .. } if denier == side), "{error:?}");
        assert!(next(&mut events).await.is_none());
        assert_eq!([&policy.last()["action"], &policy.last()["arguments"]], [&json!("gated"), &json!(2)]);

        worker.gate.add_permits(2);
        policy.allow_all();
        let mut rest = client.subscribe_after(task_id, working.sequence.unwrap()).await.unwrap();
        let mut seen = Task::default();
        while let Some(event) = next(&mut rest).await {
            seen.apply(event.unwrap().update);
        }
        assert_eq!((seen.status.state, seen.output()), (TaskState::Completed, json!("1,2,")));
    }
}

#[tokio::test]
async fn a_blocking_send_ends_when_policy_stops_allowing_it() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();

    let revoke = async {
        until(async || client.list_tasks(ListTasks::default()).await.unwrap().total_size == 1).await;
        worker.policy.deny_all();
    };
    let (reply, ()) = tokio::join!(client.send_message(ask("gated", json!(1))), revoke);
    let error = reply.unwrap_err();
    assert_eq!((error.kind(), error.metadata()["revoked"].as_str()), (ErrorKind::PermissionDenied, "true"));
}

#[tokio::test]
async fn an_answer_is_withheld_if_policy_changed_while_a_handler_held_the_thread() {
    let world = World::new();
    let worker = world.member("worker");
    let policy = worker.policy.clone();
    let busy = Capability::new("busy", move |_, _: String| {
        policy.deny_all();
        async { Ok("secret") }
    });
    let _agent = worker.start(worker.builder().capability(busy)).await;
    let (status, answer) =
        world.member("alice").post("worker", "SendMessage", json!(ask("busy", json!("go"))), &[]).await;
    assert_eq!(status, 403, "{answer}");
}

#[tokio::test]
async fn a_change_of_policy_that_still_allows_a_stream_leaves_it_open() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let mut events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();

    worker.policy.allow_all();
    until(async || worker.policy.asked().len() == 2).await;
    worker.gate.add_permits(1);
    let mut last = None;
    while let Some(event) = next(&mut events).await {
        last = event.unwrap().update.state();
    }
    assert_eq!(last, Some(TaskState::Completed));
}

#[tokio::test]
async fn open_calls_resume_with_nothing_lost_or_done_twice_once_an_identity_is_back() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    let _agent = worker.serve().await;
    let client = alice.outbound().client("worker").unwrap();
    let mut events = client.send_streaming_message(ask("gated", json!(2))).await.unwrap();
    let restore = |member: &Member, name| {
        member.provider.set(world.ca.credentials(&id(name), Duration::from_secs(600)).unwrap())
    };

    let interrupt = async {
        until(async || client.list_tasks(ListTasks::default()).await.unwrap().total_size == 2).await;
        worker.provider.set(Credentials::withdrawn("entry deleted", world.ca.bundles()));
        until(async || alice.transport().connect(&id("worker")).await.is_err()).await;
        worker.gate.add_permits(3);
        restore(&worker, "worker");
    };
    let read = async {
        let mut sequences = Vec::new();
        while let Some(event) = next(&mut events).await {
            sequences.extend(event.unwrap().sequence);
        }
        sequences
    };
    let (reply, sequences, ()) = tokio::join!(client.send_message(ask("gated", json!(1))), read, interrupt);
    assert_eq!(task(reply).output(), "1,");
    assert_eq!(sequences, [1, 2, 3, 4, 5]);
    assert_eq!(client.list_tasks(ListTasks::default()).await.unwrap().total_size, 2);
}
