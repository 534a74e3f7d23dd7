//! The upstream's calls that the sidecar's policy demands approval of.

use weave_authz::Direction::Outbound;

use super::*;
use crate::demands::{demand, task_in};

fn sends_heard(rig: &Rig) -> usize {
    rig.peer.policy.asked().iter().filter(|input| input["operation"] == "SendMessage").count()
}

#[tokio::test]
async fn a_call_waits_is_found_again_after_its_client_gave_up_and_uses_its_approval_once() {
    let rig = Rig::new(true).await;
    let alice = rig.world.member("alice");
    let (task, job) = rig.plain_job(&alice).await;
    rig.sidecar.demand(Outbound, &[demand("finance", 1)]);
    let (finance, headers) = (rig.world.desk("finance", "sidecar"), [job.header()]);
    let request = tokio::select! {
        answer = inspect(&rig, &headers) => panic!("it did not wait: {answer:?}"),
        request = finance.only() => request,
    };
    assert_eq!(request.action, json!({"callee": id("peer"), "action": "inspect", "arguments": {}}));
    let client = alice.outbound().client("sidecar").unwrap();
    task_in(&client, &task, TaskState::AuthRequired).await;
    assert_eq!(sends_heard(&rig), 0);

    let (answer, approved) = tokio::join!(inspect(&rig, &headers), finance.approve());
    assert_eq!((&answer.unwrap()["chain"], approved.id), (&json!([id("alice")]), request.id));

    let (answer, ()) = tokio::join!(inspect(&rig, &headers), finance.reject("once is enough"));
    assert!(answer.unwrap_err().ends_with("was rejected: once is enough"));
    assert_eq!(sends_heard(&rig), 1);
    task_in(&client, &task, TaskState::Working).await;
}

#[tokio::test]
async fn a_repeat_under_the_same_key_needs_no_second_approval_and_other_content_does() {
    let rig = Rig::new(true).await;
    let job = rig.job("alice", identity).await;
    rig.sidecar.demand(Outbound, &[demand("finance", 1)]);
    let (finance, headers) =
        (rig.world.desk("finance", "sidecar"), [job.header(), ("idempotency-key", "once")]);
    let add = |a: u32| rig.call(&headers, "SendMessage", send("add", json!({"a": a, "b": 1})));
    let (first, _) = tokio::join!(add(1), finance.approve());
    assert_eq!(add(1).await.unwrap()["task"]["id"], first.unwrap()["task"]["id"]);
    let (other, ()) = tokio::join!(add(2), finance.reject("no"));
    assert!(other.unwrap_err()["message"].as_str().unwrap().ends_with("was rejected: no"));
}

#[tokio::test]
async fn a_call_with_no_token_is_refused() {
    let rig = Rig::new(false).await;
    rig.sidecar.demand(Outbound, &[demand("finance", 1)]);
    assert!(inspect(&rig, &[]).await.unwrap_err().contains("cannot wait"));
    assert_eq!(sends_heard(&rig), 0);
}
