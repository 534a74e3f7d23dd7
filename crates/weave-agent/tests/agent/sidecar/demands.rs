//! A policy's demands for approval, in front of an agent that knows nothing of them.

use serde_json::json;
use weave_a2a::{Binding, Message, Part, SendMessage, TaskState};
use weave_authz::Direction::Inbound;

use super::rig::{Rig, assert_done, say, send};
use crate::demands::{demand, task_in};

#[tokio::test]
async fn the_upstream_hears_nothing_before_the_quorum_and_the_whole_send_once_after_a_restart() {
    for (streams, skill, output) in [(true, "echo", "hi"), (false, "echo", "hi"), (true, "reply", "at once")]
    {
        let mut rig = Rig::of(Binding::JsonRpc, streams).await;
        rig.sidecar.demand(Inbound, &[demand("finance", 2)]);
        let mut request = SendMessage::from(say(skill, "hi"));
        request.metadata.insert("tenant".into(), "north".into());
        let waiting = send(&rig.client("alice"), request).await;
        assert_eq!(waiting.status.state, TaskState::AuthRequired);
        let whole = json!({"parts": [{"text": "hi"}], "requestMetadata": {"tenant": "north"}});
        assert_eq!(rig.world.desk("finance-1", "worker").approve().await.action, whole);
        rig.restart().await;
        assert!(rig.plain.heard().is_empty());

        rig.world.desk("finance-2", "worker").approve().await;
        assert_done(&task_in(&rig.client("alice"), &waiting.id, TaskState::Completed).await, output);
        let [heard] = rig.plain.sends().try_into().unwrap();
        assert_eq!(heard.metadata["tenant"], "north");
    }
}

#[tokio::test]
async fn the_upstream_is_not_even_asked_to_cancel_a_task_that_is_rejected_or_canceled() {
    let mut rig = Rig::new().await;
    rig.sidecar.demand(Inbound, &[demand("finance", 1)]);
    let client = rig.client("alice");
    let rejected = send(&client, say("echo", "hi")).await.id;
    rig.world.desk("finance", "worker").reject("no").await;
    task_in(&client, &rejected, TaskState::Rejected).await;
    client.cancel_task(send(&client, say("echo", "hi")).await.id).await.unwrap();
    rig.stop().await;
    assert!(rig.plain.heard().is_empty());
}

#[tokio::test]
async fn a_demand_on_any_part_holds_the_message_and_approvers_see_every_part() {
    let rig = Rig::new().await;
    let is_large =
        |input: &weave_authz::PolicyInput| input.arguments().is_some_and(|it| it["amount"] == 5000);
    rig.sidecar.demand_if(is_large, &[demand("finance", 1)]);
    let mut message = Message::user(json!({"amount": 1})).with_skill("echo");
    message.parts.push(Part::from(json!({"amount": 5000})));
    assert_eq!(send(&rig.client("alice"), message).await.status.state, TaskState::AuthRequired);
    let shown = rig.world.desk("finance", "worker").only().await.action;
    assert_eq!(shown, json!({"parts": [{"data": {"amount": 1}}, {"data": {"amount": 5000}}]}));
    assert_eq!(rig.sidecar.policy.last()["arguments"], json!({"amount": 1}));

    rig.sidecar.demand_if(is_large, &[demand("finance", 1), demand("legal", 1)]);
    rig.world.desk("finance", "worker").approve().await;
    assert_eq!(rig.world.desk("legal", "worker").only().await.action, shown);
    assert!(rig.plain.heard().is_empty());
}

#[tokio::test]
async fn a_follow_up_waits_across_a_restart_and_its_rejection_cancels_the_upstreams_task() {
    let mut rig = Rig::new().await;
    rig.sidecar.demand_if(|input| input.arguments().is_some_and(|it| it == "root"), &[demand("finance", 1)]);
    let answered = async |rig: &Rig| {
        let asking = send(&rig.client("alice"), say("greet", "hi")).await;
        let waiting = send(&rig.client("alice"), Message::user("root").with_task(asking.id)).await;
        assert_eq!(waiting.status.state, TaskState::AuthRequired);
        waiting.id
    };
    let task = answered(&rig).await;
    rig.restart().await;
    assert_eq!(rig.plain.sends().len(), 1);
    rig.world.desk("finance", "worker").approve().await;
    assert_done(&task_in(&rig.client("alice"), &task, TaskState::Completed).await, "Hello, root");

    let task = answered(&rig).await;
    rig.world.desk("finance", "worker").reject("no").await;
    task_in(&rig.client("alice"), &task, TaskState::Rejected).await;
    let is_canceled = |task: &weave_a2a::Task| task.status.state == TaskState::Canceled;
    crate::world::until(async || rig.plain.tasks().await.iter().any(is_canceled)).await;
    assert_eq!(rig.plain.sends().len(), 3);
}

#[tokio::test]
async fn an_approved_task_waits_for_an_upstream_that_is_away() {
    let mut rig = Rig::new().await;
    rig.sidecar.demand(Inbound, &[demand("finance", 1)]);
    let task = send(&rig.client("alice"), say("echo", "hi")).await.id;
    let socket = rig.plain.close().await;
    rig.world.desk("finance", "worker").approve().await;
    rig.restart().await;
    rig.plain.open(socket.listen(16).unwrap());
    assert_done(&task_in(&rig.client("alice"), &task, TaskState::Completed).await, "hi");
}
