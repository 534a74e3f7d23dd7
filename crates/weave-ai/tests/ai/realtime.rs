//! Spoken sessions, against OpenAI's documented exchange.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};
use weave::{
    a2a::{SendMessage, TaskId},
    ai::{Eagerness, SemanticVad, ServerVad, TurnDetection},
    authz::Verdict,
    prelude::*,
};

use crate::{
    rig::{OPEN, Rig, assert_fails},
    stand_in::*,
};

const OFFER: &str = "v=0\r\ns=offer\r\n";
const ANSWER: &str = "v=0\r\ns=answer\r\n";
const HANGUP: &str = "POST /v1/realtime/calls/rtc_1/hangup";

fn answered(sdp: &'static str) -> Response {
    (StatusCode::CREATED, [("location", "/v1/realtime/calls/rtc_1")], sdp).into_response()
}

async fn talk(ctx: Context) -> Result<()> {
    let session = ctx.session().instructions("Be kind").tools(Tools::default().tag("math").max_calls(3));
    ctx.realtime(session, OFFER).await
}

async fn open(rig: &Rig) -> TaskId {
    let task = rig.begin().await;
    assert_eq!(rig.task_when(&task, |task| !task.artifacts.is_empty()).await.artifacts[0].text(), ANSWER);
    task
}

async fn send(rig: &Rig, task: &TaskId, part: impl Into<Part>) {
    let send = SendMessage::from(Message::user(part).with_task(task.clone())).returning_immediately();
    rig.client().send_message(send).await.unwrap();
}

#[test]
fn turn_detection_has_its_defaults_and_rules() {
    let read = |value| serde_json::from_value::<TurnDetection>(value).map(|detection| json!(detection));
    let server = json!({
        "type": "server_vad", "threshold": 0.5, "prefix_padding_ms": 300, "silence_duration_ms": 500,
        "create_response": true, "interrupt_response": true,
    });
    assert_eq!(
        [json!(TurnDetection::default()), read(json!({"type": "server_vad"})).unwrap()],
        [server.clone(), server]
    );
    let semantic = json!({"type": "semantic_vad", "eagerness": "auto", "create_response": true, "interrupt_response": true});
    assert_eq!(read(json!({"type": "semantic_vad"})).unwrap(), semantic);

    let zeros = read(
        json!({"type": "server_vad", "threshold": 0, "silence_duration_ms": 0, "interrupt_response": false}),
    );
    let built = ServerVad::default().threshold(0.0).unwrap().silence_duration_ms(0).interrupt_response(false);
    assert_eq!(zeros.unwrap(), json!(TurnDetection::from(built)));
    assert_eq!(
        json!(TurnDetection::from(SemanticVad::default().eagerness(Eagerness::Low)))["eagerness"],
        "low"
    );
    assert!(ServerVad::default().threshold(f64::NAN).is_err());
    for wrong in [
        json!({}),
        json!({"type": "none"}),
        json!({"type": "server_vad", "threshold": 1.1}),
        json!({"type": "server_vad", "threshold": null}),
        json!({"type": "server_vad", "prefix_padding_ms": -1}),
        json!({"type": "server_vad", "silence_duration_ms": 1.5}),
        json!({"type": "server_vad", "eagerness": "low"}),
        json!({"type": "server_vad", "create_response": "yes"}),
        json!({"type": "semantic_vad", "threshold": 0.5}),
        json!({"type": "semantic_vad", "eagerness": "keen"}),
    ] {
        assert!(read(wrong.clone()).is_err(), "{wrong}");
    }
}

#[tokio::test]
async fn the_offer_is_relayed_with_the_key_and_tool_calls_pass_the_guards() {
    let policy = "package test\nallow := true\ndeny contains \"too much\" if input.arguments.a > 100\n";
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "sk-very-secret").unwrap();
    let openai = StandIn::start([answered(ANSWER), ok(json!({}))]).await;
    let realtime = json!({"turn_detection": {"type": "semantic_vad", "interrupt_response": false}});
    let rig = Rig::under(
        [OPEN, policy],
        openai.section(json!({"api_key_file": key.path(), "realtime": realtime})),
        talk,
    )
    .await;
    let task = open(&rig).await;

    let seen = &openai.seen()[0];
    assert_eq!(
        (&*seen.line, seen.headers["openai-safety-identifier"].len()),
        ("POST /v1/realtime/calls", 32)
    );
    assert!(seen.headers["authorization"] == "Bearer sk-very-secret" && seen.text.contains(OFFER));
    let session: Value = seen.text.lines().find(|line| line.starts_with('{')).unwrap().parse().unwrap();
    assert_eq!(
        ["type", "model", "instructions"].map(|key| &session[key]),
        ["realtime", "gpt-realtime-2", "Be kind"]
    );
    assert_eq!(
        [&session["audio"]["output"]["voice"], &session["tools"][0]["name"]],
        ["marin", "worker__add"]
    );
    assert_eq!(session["audio"]["input"]["turn_detection"]["interrupt_response"], false);

    for (id, name, arguments, expected) in [
        ("a", "worker__add", r#"{"a": 2, "b": 3}"#, r#"{"result":{"sum":5}}"#),
        ("b", "worker__add", r#"{"a": 200, "b": 3}"#, "too much"),
        ("a", "worker__add", r#"{"a": 2, "b": 3}"#, r#"{"result":{"sum":5}}"#),
        ("c", "worker__wipe", "{}", "was not offered"),
        ("d", "worker__add", r#"{"a": 4, "b": 4}"#, "limit on tool calls"),
    ] {
        let event = json!({"type": "response.function_call_arguments.done", "call_id": id, "name": name, "arguments": arguments});
        send(&rig, &task, event).await;
        let item = |task: &weave::a2a::Task| {
            task.status.message.as_ref().map(Message::value).unwrap_or_default()["item"].clone()
        };
        let output = item(&rig.task_when(&task, |task| item(task)["call_id"] == id).await)["output"].clone();
        assert!(output.as_str().unwrap().contains(expected), "{output}");
    }
    assert_eq!(*rig.effects.lock(), ["add 2 3"]);
    send(&rig, &task, "end").await;
    rig.output_of(&task).await;
    assert!(!json!(rig.task_when(&task, |_| true).await).to_string().contains("very-secret"));
    openai.await_requests(2).await;
    assert_eq!(openai.seen()[1].line, HANGUP);
}

#[tokio::test]
async fn a_cancel_a_change_of_policy_and_the_time_limit_each_hang_up() {
    let openai = StandIn::start((0..3).flat_map(|_| [answered(ANSWER), ok(json!({}))])).await;
    let rig = Rig::start(openai.section(json!({})), talk).await;
    rig.client().cancel_task(open(&rig).await).await.unwrap();
    openai.await_requests(2).await;
    open(&rig).await;
    rig.cluster.recorder("asker").unwrap().force(Verdict::denied());
    openai.await_requests(4).await;
    Rig::start(openai.section(json!({"realtime": {"max_seconds": 0.1}})), talk).await.run().await;
    openai.await_requests(6).await;
    assert!(openai.seen().iter().skip(1).step_by(2).all(|seen| seen.line == HANGUP));
}

#[tokio::test]
async fn each_failure_of_the_provider_is_told_apart() {
    let openai = StandIn::start([]).await;
    let rig = Rig::start(openai.section(json!({"retries": 0})), talk).await;
    for (answer, kind, words) in [
        (refuses(400, "invalid offer"), "refused", "invalid offer"),
        (refuses(401, "no key"), "refused", "wants a key"),
        (refuses(429, "slow down"), "rate_limited", "429"),
        (refuses(500, "down"), "unavailable", "500"),
        (ANSWER.into_response(), "bad_output", "did not name the call"),
        (answered("<html>"), "bad_output", "not SDP"),
    ] {
        openai.then([answer]);
        assert_fails(&rig.run().await, kind, words);
    }
    let empty =
        Rig::start(openai.section(json!({})), async |ctx: Context| ctx.realtime(ctx.session(), "").await)
            .await;
    assert_fails(&empty.run().await, "invalid", "SDP offer");
    let dear = json!({"max_cost_cents": 50, "prices": {"openai/small": {"input": 1, "output": 1}, "openai/gpt-realtime-2": {"second": 0.01}}});
    assert_fails(&Rig::start(openai.section(dear), talk).await.run().await, "over_budget", "50 cents");
}

#[tokio::test]
async fn a_session_set_up_in_code_reaches_the_provider_as_it_was_set() {
    let openai = StandIn::start([answered(ANSWER), ok(json!({}))]).await;
    let talk = async |ctx: Context| {
        let turns = ServerVad::default().prefix_padding_ms(10).silence_duration_ms(20).create_response(false);
        ctx.realtime(ctx.session().text_only().turn_detection(turns), OFFER).await
    };
    open(&Rig::start(openai.section(json!({})), talk).await).await;
    let seen = &openai.seen()[0].text;
    let session: Value = seen.lines().find(|line| line.starts_with('{')).unwrap().parse().unwrap();
    assert_eq!(session["output_modalities"], json!(["text"]));
    let turns = &session["audio"]["input"]["turn_detection"];
    assert_eq!([&turns["prefix_padding_ms"], &turns["silence_duration_ms"]], [10, 20]);
    assert_eq!(turns["create_response"], false);
}
