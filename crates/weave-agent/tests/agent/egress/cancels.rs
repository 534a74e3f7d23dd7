//! What a parent does for children that its upstream starts.

use serde_json::json;
use weave_a2a::{ListTasks, TaskState};

use crate::{
    calling::foreign::{Endless, Player, serve},
    egress::{rig::Rig, send},
    world::until,
};

async fn cancel_during_a_blocking_send(rig: &Rig, children: impl AsyncFn() -> Vec<TaskState>) {
    let bob = rig.world.member("bob");
    let (parent, job) = rig.plain_job(&bob).await;
    let headers = [job.header()];
    let (answer, ()) = tokio::join!(rig.call(&headers, "SendMessage", send("gated", json!(1))), async {
        until(async || children().await == [TaskState::Working]).await;
        bob.outbound().client("sidecar").unwrap().cancel_task(parent).await.unwrap();
    });
    assert!(answer.is_err() || answer.unwrap()["task"]["status"]["state"] == "TASK_STATE_CANCELED");
    until(async || children().await == [TaskState::Canceled]).await;
}

#[tokio::test]
async fn it_is_canceled_at_a_weave_agent() {
    let rig = Rig::new(true).await;
    let peer = rig.sidecar.outbound().client("peer").unwrap();
    cancel_during_a_blocking_send(&rig, async || {
        let page = peer.list_tasks(ListTasks::default()).await.unwrap();
        page.tasks.iter().map(|task| task.status.state).collect()
    })
    .await;
}

#[tokio::test]
async fn it_is_canceled_at_any_other_agent() {
    let (rig, endless) = (Rig::new(true).await, Endless::new(1));
    let _peer = serve(&rig.world, &rig.peer, false, endless.clone()).await;
    cancel_during_a_blocking_send(&rig, async || endless.states().await).await;
}

#[tokio::test]
async fn while_a_child_waits_for_a_person_its_parent_says_so() {
    let rig = Rig::new(true).await;
    let _peer = serve(&rig.world, &rig.peer, false, Player::default()).await;
    let bob = rig.world.member("bob");
    let (parent, job) = rig.plain_job(&bob).await;
    let child = json!({"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_AUTH_REQUIRED"}});
    rig.call(&[job.header()], "SendMessage", send("play", json!([{"task": child}]))).await.unwrap();
    let status = bob.outbound().client("sidecar").unwrap().get_task(parent).await.unwrap().status;
    assert!(status.state == TaskState::Working && weave_tasks::awaits_person(&status), "{status:?}");
}
