//! Calls of models and tools that policy demands approval of.

use serde_json::json;
use weave::{
    agent::{ApprovalDecision, ApprovalRequest},
    prelude::*,
};

use crate::{
    mcp_server::McpStandIn,
    rig::{OPEN, Rig, assert_fails, eventually},
    stand_in::*,
    tools::{add, ask},
};

pub(crate) const MODELS_WAIT: &str = r#"package test
allow := true
require_approval contains {"approvers": ["spiffe://example.org/user/*"]} if input.operation == "CallModel"
"#;

const TOOLS_WAIT: &str = r#"package test
allow := true
require_approval contains {"approvers": ["spiffe://example.org/user/*"], "quorum": 2} if {
	input.direction == "outbound"
	input.action in {"add", "erase"}
}
"#;

impl Rig {
    /// Waits for a request at the asker, and has `person` approve it, or reject it with `objection`.
    pub(crate) async fn answer(&self, person: &str, objection: Option<&str>) -> ApprovalRequest {
        let caller = self.cluster.caller(&format!("spiffe://example.org/user/{person}")).unwrap();
        let desk = caller.approvals("asker").unwrap();
        let request = eventually(async || desk.list("").await.unwrap().approvals.pop()).await;
        let decision = match objection {
            Some(words) => ApprovalDecision::reject(&request.id).feedback(words),
            None => ApprovalDecision::approve(&request.id),
        };
        desk.decide(decision).await.unwrap();
        request
    }
}

#[tokio::test]
async fn a_tool_runs_once_after_its_quorum_whatever_crashes_come_between_and_a_rejection_goes_to_the_model() {
    let server = McpStandIn::start(json!({"erase": {"type": "object"}})).await;
    let erase = || ("notes__erase", json!({"page": 7}));
    let model = StandIn::start([calls(&[erase()]), calls(&[add()]), calls(&[erase()]), says("Done")]).await;
    let mut rig = Rig::under([TOOLS_WAIT, OPEN], server.added_to(model.section(json!({}))), ask).await;
    let task = rig.begin().await;
    for (done, (_, arguments)) in [erase(), add()].into_iter().enumerate() {
        let request = rig.answer("first", None).await;
        assert_eq!(request.action["arguments"], arguments);
        rig.crash().await;
        assert_eq!(server.calls().len() + rig.effects.lock().len(), done);
        assert_eq!(rig.answer("second", None).await.id, request.id);
    }
    rig.answer("first", Some("not twice")).await;

    let calls = &rig.output_of(&task).await["trace"]["calls"];
    assert_eq!((&calls[0]["error"], &calls[1]["result"]), (&json!(null), &json!({"sum": 5})));
    assert!(calls[2]["error"].as_str().unwrap().contains("was rejected: not twice"), "{calls}");
    assert_eq!((server.calls().len(), rig.effects.lock().len(), model.seen().len()), (1, 1, 4));
}

#[tokio::test]
async fn a_crash_in_the_wait_does_not_count_as_one_in_a_streamed_answer_and_a_retry_needs_no_new_approval() {
    let model = StandIn::start([refuses(503, "busy"), streams(&["Hel", "lo"])]).await;
    let code = async |ctx: Context| ctx.ai("Greet me").stream(|piece| ctx.progress(piece)).await;
    let mut rig = Rig::under([MODELS_WAIT, OPEN], model.section(json!({"retries": 1})), code).await;
    let task = rig.begin().await;
    rig.task_when(&task, |task| task.status.state == weave::a2a::TaskState::AuthRequired).await;
    rig.crash().await;
    assert!(model.seen().is_empty());
    assert_eq!(rig.answer("first", None).await.action["text"], "Greet me");
    assert_eq!(rig.output_of(&task).await["value"], "Hello");
}

#[tokio::test]
async fn a_spoken_session_cannot_wait_and_is_refused() {
    let openai = StandIn::start([]).await;
    let section = openai.section(json!({}));
    let talk = async |ctx: Context| ctx.realtime(ctx.session(), "v=0\r\n").await;
    assert_fails(
        &Rig::under([MODELS_WAIT, OPEN], section, talk).await.run().await,
        "denied",
        "demands approval",
    );
    assert!(openai.seen().is_empty());
}

#[tokio::test]
async fn a_rejected_model_call_is_a_denial_and_sends_nothing() {
    let model = StandIn::start([says("Hello")]).await;
    let rig =
        Rig::under([MODELS_WAIT, OPEN], model.section(json!({})), async |ctx: Context| ctx.ai("Hi").await)
            .await;
    let task = rig.begin().await;
    rig.answer("first", Some("too dear")).await;
    assert_fails(&rig.output_of(&task).await, "denied", "was rejected: too dear");
    assert!(model.seen().is_empty());
}
