//! A crash in the middle of a call.

use serde_json::json;
use weave::prelude::*;

use crate::{
    rig::{Rig, assert_fails, eventually},
    stand_in::*,
    tools::{add, ask},
};

#[tokio::test]
async fn answered_turns_are_not_paid_for_again_nor_their_tools_called() {
    let model = StandIn::start([calls(&[add()])]).await;
    let mut rig = Rig::start(model.section(json!({})), ask).await;
    let task = rig.begin().await;
    model.await_requests(2).await;
    model.then([says("Five")]);
    rig.crash().await;

    let answer = rig.output_of(&task).await;
    assert_eq!((&answer["value"], &answer["usage"]["input_tokens"]), (&json!("Five"), &json!(2000)));
    let seen = model.seen();
    assert_eq!((seen.len(), &seen[2].json), (3, &seen[1].json));
    assert_eq!(*rig.effects.lock(), ["add 2 3"]);
}

#[tokio::test]
async fn a_tool_that_was_running_gives_its_result_after_the_restart() {
    let model = StandIn::start([calls(&[("worker__meet", json!({"input": "a"}))]), says("Met")]).await;
    let mut rig = Rig::start(model.section(json!({})), ask).await;
    let task = rig.begin().await;
    eventually(async || rig.effects.lock().first().cloned()).await;
    rig.crash().await;
    rig.cluster.caller("bob").unwrap().call::<_, String>("worker", "meet", "b").await.unwrap();
    assert_eq!(rig.output_of(&task).await["trace"]["calls"][0]["result"], "a");
    assert_eq!(rig.effects.lock().len(), 2);
}

#[tokio::test]
async fn a_stream_that_was_cut_is_not_started_over() {
    let model = StandIn::start([stalls_after(piece("Hel")), streams(&["Other"])]).await;
    let mut rig = Rig::start(model.section(json!({})), async |ctx: Context| {
        ctx.ai("Hello").stream(|it| ctx.progress(it)).await
    })
    .await;
    let task = rig.begin().await;
    rig.task_when(&task, |task| task.status.text() == "Hel").await;
    rig.crash().await;
    assert_fails(&rig.output_of(&task).await, "interrupted", "restarted");
}
