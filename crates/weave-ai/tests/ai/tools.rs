//! The tool loop.

use serde_json::{Value, json};
use weave::{a2a::TaskState, agent::ApprovalDecision, ai::Answer, prelude::*};

use crate::{
    rig::{Rig, assert_fails, eventually},
    stand_in::*,
};

pub(crate) async fn ask(ctx: Context) -> Result<Answer> {
    ctx.ai("Help").tools(ctx.tools()).await
}

pub(crate) fn add() -> (&'static str, Value) {
    ("worker__add", json!({"a": 2, "b": 3}))
}

#[tokio::test]
async fn calls_of_one_turn_run_side_by_side_extend_the_chain_and_are_traced() {
    let meet = |name| ("worker__meet", json!({"input": name}));
    let model =
        StandIn::start([calls(&[meet("a"), meet("b"), ("worker__chain", json!({})), add()]), says("Done")])
            .await;
    let answer = Rig::start(model.section(json!({})), ask).await.run().await;

    let chain = json!(["spiffe://example.org/agent/ada", "spiffe://example.org/agent/asker"]);
    let expected = [json!("a"), json!("b"), chain, json!({"sum": 5})].map(|result| json!({"result": result}));
    assert_eq!(model.seen()[1].tool_results(), expected);
    let (trace, last) = (&answer["trace"], &answer["trace"]["calls"][3]);
    assert_eq!(
        (&answer["value"], &trace["turns"], &trace["limit"]),
        (&json!("Done"), &json!(2), &Value::Null)
    );
    assert_eq!((&last["tool"], &last["arguments"]), (&json!("worker__add"), &add().1));
    assert!(last["latency_ms"].is_u64() && last["error"].is_null());
}

#[tokio::test]
async fn filters_choose_what_is_offered() {
    for (filters, expected) in [
        (json!({"tags": ["ma*"]}), &["worker__add"][..]),
        (json!({"agents": ["work*"], "capabilities": ["shout", "wipe"]}), &["worker__shout", "worker__wipe"]),
        (
            json!({"agents": ["spiffe://example.org/*"], "tags": ["math"], "health": ["healthy"]}),
            &["worker__add"],
        ),
        (json!({"agents": ["other"]}), &[]),
        (json!({"health": ["degraded"]}), &[]),
    ] {
        let model = StandIn::start([says("Done")]).await;
        Rig::start(model.section(json!({"tools": filters})), ask).await.run().await;
        assert_eq!(model.seen()[0].tool_names(), expected, "{filters}");
    }
}

#[tokio::test]
async fn a_lazy_schema_is_sent_once_its_tool_is_picked_and_the_others_stay() {
    let model = StandIn::start([calls(&[("worker__add", json!({}))]), calls(&[add()]), says("Done")]).await;
    let rig = Rig::start(
        model.section(json!({"tools": {"schemas": "lazy", "capabilities": ["add", "shout"]}})),
        ask,
    )
    .await;
    rig.run().await;
    let members = |seen: &Seen, index: usize| {
        seen.json["tools"][index]["function"]["parameters"]["properties"].as_object().unwrap().len()
    };
    let seen = model.seen();
    assert_eq!([members(&seen[0], 0), members(&seen[1], 0), members(&seen[1], 1)], [0, 2, 0]);
    assert_eq!(*rig.effects.lock(), ["add 2 3"]);
}

#[tokio::test]
async fn past_a_limit_every_call_has_a_result_and_the_model_must_answer() {
    let model = StandIn::start([calls(&[add(), add(), add()]), says("Enough")]).await;
    let rig = Rig::start(model.section(json!({"tools": {"max_calls": 2}})), ask).await;
    assert_eq!(rig.run().await["trace"]["limit"], "calls");
    let last = &model.seen()[1];
    assert_eq!(last.tool_results()[2]["error"], "not called: the limit on tool calls is reached");
    assert_eq!(rig.refusals("asker"), ["CallTool add the limit on tool calls is reached"]);
    assert_eq!((last.tool_names().len(), rig.effects.lock().len()), (0, 2));

    model.then((0..9).map(|_| calls(&[add()])));
    let rig = Rig::start(model.section(json!({"tools": {"max_turns": 2}})), ask).await;
    assert_fails(&rig.run().await, "bad_output", "past the limit on turns");
    assert_eq!(rig.effects.lock().len(), 2);
}

#[tokio::test]
async fn a_tool_that_is_late_or_an_agent_that_is_down_does_not_end_the_loop() {
    let model =
        StandIn::start([calls(&[("worker__meet", json!({"input": "a"}))]), says("Alone"), says("None")])
            .await;
    let mut rig = Rig::start(model.section(json!({"tools": {"call_timeout_seconds": 0.5}})), ask).await;
    assert_eq!(rig.run().await["trace"]["calls"][0]["error"], "no result within 500ms, so it was canceled");
    rig.cluster.kill("worker").unwrap();
    assert_eq!(rig.run().await["value"], "None");
}

#[tokio::test]
async fn a_cancel_reaches_the_tool_that_is_running() {
    let model = StandIn::start([calls(&[("worker__meet", json!({"input": "a"}))])]).await;
    let rig = Rig::start(model.section(json!({})), ask).await;
    let task = rig.begin().await;
    let child = eventually(async || rig.effects.lock().pop()).await;
    rig.client().cancel_task(task).await.unwrap();
    let worker = rig.cluster.agent("asker").unwrap().outbound().client("worker").unwrap();
    let state =
        async || worker.get_task(weave::a2a::TaskId::from(child.as_str())).await.unwrap().status.state;
    eventually(async || (state().await == TaskState::Canceled).then_some(())).await;
}

#[tokio::test]
async fn a_marked_tool_waits_for_a_person_who_sees_its_arguments() {
    let model = StandIn::start([calls(&[add()]), calls(&[add()]), says("Done")]).await;
    let approvals = json!([{"tool": "worker/add", "approvers": "spiffe://example.org/user/*"}]);
    // The config's mark holds though the code brings tools of its own.
    let own = |ctx: Context| ctx.ai("Help").tools(Tools::default()).into_future();
    let mut rig = Rig::start(model.section(json!({"tools": {"approvals": approvals}})), own).await;
    let task = rig.begin().await;
    for is_approved in [false, true] {
        model.await_requests(1 + usize::from(is_approved)).await;
        rig.task_when(&task, |task| task.status.state == TaskState::AuthRequired).await;
        rig.crash().await;
        let desk = rig.cluster.caller("spiffe://example.org/user/grace").unwrap().approvals("asker").unwrap();
        let request = eventually(async || desk.list("").await.unwrap().approvals.pop()).await;
        assert_eq!(
            request.action,
            json!({"callee": "spiffe://example.org/agent/worker", "tool": "add", "arguments": add().1})
        );
        assert!(rig.effects.lock().is_empty());
        let approval_decision = if is_approved {
            ApprovalDecision::approve(request.id)
        } else {
            ApprovalDecision::reject(request.id).feedback("not now")
        };
        desk.decide(approval_decision).await.unwrap();
    }
    let calls = &rig.output_of(&task).await["trace"]["calls"];
    assert_eq!(calls[0]["error"], "not called: it was not approved (rejected): not now");
    assert_eq!((&calls[1]["result"], rig.effects.lock().len()), (&json!({"sum": 5}), 1));
}

#[tokio::test]
async fn a_mark_that_is_slightly_mistyped_still_holds() {
    for mark in ["Worker/ADD", "wroker/add", "worker/ad", "workr/*"] {
        let model = StandIn::start([calls(&[add()])]).await;
        let approvals = json!([{"tool": mark, "approvers": "spiffe://example.org/user/*"}]);
        let own = |ctx: Context| ctx.ai("Help").tools(Tools::default()).into_future();
        let rig = Rig::start(model.section(json!({"tools": {"approvals": approvals}})), own).await;
        rig.task_when(&rig.begin().await, |task| task.status.state == TaskState::AuthRequired).await;
        assert!(rig.effects.lock().is_empty(), "{mark}");
    }
}
