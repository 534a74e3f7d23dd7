//! A refusal that decides nothing asks for a wait, and ends no work.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};
use weave_a2a::{Binding, ErrorKind, ListTasks, Message, TaskState};
use weave_agent::{Approval, ApprovalDecision, Capability, Context, NoInput, NonAgentCall};
use weave_authz::Verdict;

use crate::{
    bindings::client,
    world::{Member, PATIENCE, World, ask, next, task, until},
};

/// Takes the policy away, and returns once it has been asked in vain.
async fn take_policy_away(member: &Member) {
    member.policy.set(|_| Verdict::unavailable("away"));
    until(async || member.audit.records().iter().any(|record| record["outcome"] == "unavailable")).await;
}

#[tokio::test]
async fn at_either_end_and_on_every_binding_it_is_unavailable_with_a_wait() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    let _agent = worker.serve().await;
    let faults: [fn(&Member); 3] = [
        |member| member.policy.set(|_| Verdict::unavailable("secret")),
        |member| member.policy.set(|_| Verdict::failed("secret")),
        |member| *member.audit.broken.lock() = true,
    ];
    let bindings = [
        Binding::JsonRpc,
        Binding::Rest,
        Binding::JsonRpcV0_3,
        #[cfg(feature = "grpc")]
        Binding::Grpc,
    ];
    for (member, fault) in [&worker, &alice].into_iter().flat_map(|member| faults.map(|it| (member, it))) {
        fault(member);
        for binding in bindings {
            let error = client(&alice, binding).send_message(ask("echo", json!("hi"))).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable, "{binding:?}: {error:?}");
            assert!(error.retry_after().is_some() && error.decision_id().is_some(), "{error:?}");
            assert!(!format!("{error:?}").contains("secret"));
        }
        member.policy.allow_all();
        *member.audit.broken.lock() = false;
    }
    worker.policy.set(|_| Verdict::unavailable("away"));
    assert_eq!(
        alice.post("worker", "SendMessage", json!({"message": Message::user("hi")}), &[]).await.0,
        503
    );
    worker.policy.allow_all();
    assert_eq!(
        client(&alice, Binding::JsonRpc).list_tasks(ListTasks::default()).await.unwrap().total_size,
        0
    );
}

#[tokio::test]
async fn a_listing_fails_when_one_of_its_items_cannot_be_decided() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    client.send_message(Message::user("hi")).await.unwrap();

    worker
        .policy
        .set(|input| if input.action() == "echo" { Verdict::failed("slow") } else { Verdict::allow() });
    assert_eq!(client.list_tasks(ListTasks::default()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(client.extended_card().await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn an_open_call_is_held_while_either_policy_is_away_and_then_answered() {
    for is_callee in [true, false] {
        let world = World::new();
        let (worker, alice) = (world.member("worker"), world.member("alice"));
        let _agent = worker.serve().await;
        let client = alice.outbound().client("worker").unwrap();
        let mut events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();
        while next(&mut events).await.unwrap().unwrap().update.state() != Some(TaskState::Working) {}
        let sender = client.clone();
        let blocking = tokio::spawn(async move { sender.send_message(ask("gated", json!(1))).await });
        until(async || client.list_tasks(ListTasks::default()).await.unwrap().tasks.len() == 2).await;

        let member = if is_callee { &worker } else { &alice };
        take_policy_away(member).await;
        worker.gate.add_permits(2);
        assert!(timeout(Duration::from_millis(300), next(&mut events)).await.is_err(), "nothing passes");
        assert!(!blocking.is_finished());

        member.policy.allow_all();
        assert_eq!(task(blocking.await.unwrap()).status.state, TaskState::Completed);
        while next(&mut events).await.unwrap().unwrap().update.state() != Some(TaskState::Completed) {}
    }
}

#[tokio::test]
async fn a_held_call_ends_when_policy_comes_back_with_a_denial() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let mut events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();
    while next(&mut events).await.unwrap().unwrap().update.state() != Some(TaskState::Working) {}

    take_policy_away(&worker).await;
    worker.gate.add_permits(1);
    worker.policy.deny_all();
    let error = next(&mut events).await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::PermissionDenied, "closed today"));
}

#[tokio::test]
async fn a_tasks_outside_call_outlasts_its_policy_before_and_after_it_starts() {
    for is_running in [true, false] {
        let world = World::new();
        let worker = world.member("worker");
        let (gate, reached) = (worker.gate.clone(), Arc::new(Semaphore::new(0)));
        let told = reached.clone();
        let think = Capability::new("think", move |ctx: Context, _: NoInput| {
            let (gate, told) = (gate.clone(), told.clone());
            async move {
                let call = NonAgentCall::new("CallModel", "model", "local", "small")?;
                let work = async {
                    told.add_permits(1);
                    gate.acquire().await.map(|_| "done")
                };
                Ok(ctx.guarded(&call, work).await??)
            }
        });
        let _agent = worker.start(worker.builder().capability(think)).await;
        let away = || {
            worker.policy.set(|input| match input.operation() {
                "CallModel" => Verdict::unavailable("away"),
                _ => Verdict::allow(),
            });
        };
        if !is_running {
            away();
        }
        let call = world.member("alice").outbound().call::<_, String>("worker", "think", &json!({}));
        let call = tokio::spawn(call.into_future());
        if is_running {
            timeout(PATIENCE, reached.acquire()).await.unwrap().unwrap().forget();
            away();
        }
        until(async || worker.audit.records().iter().any(|record| record["outcome"] == "unavailable")).await;
        worker.gate.add_permits(1);
        worker.policy.allow_all();
        assert_eq!(call.await.unwrap().unwrap(), "done");
    }
}

#[tokio::test]
async fn a_waiting_task_its_approval_and_its_wake_up_outlast_the_policy() {
    let world = World::new();
    let worker = world.member("worker");
    let deploy = Capability::new("deploy", |ctx: Context, _: Value| async move {
        Ok(json!(ctx.approval(Approval::of(&"go").approvers("spiffe://example.org/agent/boss")).await?))
    });
    let _agent = worker.start(worker.builder().capability(deploy.durable())).await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let desk = world.member("boss").outbound().approvals("worker").unwrap();
    let waiting = task(client.send_message(ask("deploy", json!({}))).await);
    let request = desk.list("").await.unwrap().approvals.remove(0).id;

    worker.policy.set(|_| Verdict::unavailable("away"));
    assert_eq!(client.get_task(waiting.id.clone()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    desk.decide(ApprovalDecision::approve(request.clone())).await.unwrap_err();

    // Only the decision on the wake-up still fails.
    worker.policy.set(|input| match input.operation() {
        "SendMessage" => Verdict::failed("away"),
        _ => Verdict::allow(),
    });
    desk.decide(ApprovalDecision::approve(request)).await.unwrap();
    until(async || worker.audit.records().iter().any(|record| record["outcome"] == "failed")).await;
    let state = async || client.get_task(waiting.id.clone()).await.unwrap().status.state;
    assert!(!state().await.is_terminal());

    worker.policy.allow_all();
    until(async || state().await == TaskState::Completed).await;
}
