//! Text, streams and types; retries and fallbacks; and answers that are no good.

use std::time::Duration;

use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave::prelude::*;
use weave_dev::kit::Cluster;

use crate::{
    rig::{OPEN, Rig, assert_fails, config},
    stand_in::*,
};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Mood {
    tone: String,
    score: u8,
}

async fn hello(ctx: Context) -> Result<weave::ai::Answer> {
    ctx.ai("Hello").await
}

async fn streamed(ctx: Context) -> Result<weave::ai::Answer> {
    ctx.ai("Hello").stream(|piece| ctx.progress(piece)).await
}

#[tokio::test]
async fn text_comes_with_its_usage_and_policy_sees_the_model() {
    let model = StandIn::start([says("Hi")]).await;
    let ask = |ctx: Context| ctx.ai("Hello").system("Be brief").after("Q", "A").max_tokens(50).into_future();
    let rig = Rig::start(model.section(json!({})), ask).await;
    let answer = rig.run().await;
    assert_eq!([&answer["value"], &answer["model"]], ["Hi", "openai/small"]);
    assert_eq!(answer["usage"], json!({"input_tokens": 1000, "output_tokens": 100, "cost_micros": 0}));

    let seen = &model.seen()[0];
    assert_eq!((&*seen.line, &seen.json["model"]), ("POST /v1/chat/completions", &json!("small")));
    let said: Vec<_> =
        seen.json["messages"].as_array().unwrap().iter().map(|message| &message["content"]).collect();
    assert_eq!(said, ["Be brief", "Q", "A", "Hello"]);
    let input = json!(rig.cluster.recorder("asker").unwrap().decisions().last().unwrap().input());
    assert_eq!([&input["operation"], &input["action"]], ["CallModel", "openai/small"]);
    assert_eq!(input["callee_spiffe_id"], "spiffe://external.invalid/model/openai");
    assert_eq!(input["chain"], json!(["spiffe://example.org/agent/ada"]));
}

#[tokio::test]
async fn a_model_that_policy_refuses_is_sent_nothing_and_the_fallback_is_judged_too() {
    let policy =
        "package test\nallow := true\ndeny contains \"too dear\" if input.action == \"openai/small\"\n";
    let model = StandIn::start([says("Hi")]).await;
    let alone = Rig::under([policy, OPEN], model.section(json!({})), hello).await;
    assert_fails(&alone.run().await, "denied", "too dear");
    assert_eq!(
        (model.seen().len(), alone.refusals("asker")),
        (0, vec!["CallModel openai/small too dear".into()])
    );

    let rig =
        Rig::under([policy, OPEN], model.section(json!({"fallback_models": ["openai/tiny"]})), hello).await;
    assert_eq!(rig.run().await["model"], "openai/tiny");
}

#[tokio::test]
async fn a_stream_becomes_the_tasks_output_piece_by_piece() {
    let model = StandIn::start([streams(&["Hel", "lo"])]).await;
    let rig = Rig::start(model.section(json!({})), async |ctx: Context| {
        ctx.ai("Hello").stream_output().await.map(drop)
    })
    .await;
    let task = rig.begin().await;
    assert_eq!(rig.output_of(&task).await, "Hello");
    assert_eq!(rig.task_when(&task, |_| true).await.artifacts[0].parts[0].text(), Some("Hel"));
}

#[tokio::test]
async fn a_typed_answer_is_repaired_a_bounded_number_of_times() {
    let fenced = "Sure:\n```json\n{\"tone\": \"calm\", \"score\": 7}\n```";
    let model = StandIn::start([says("calm"), says(r#"{"tone": "calm", "score": 700}"#), says(fenced)]).await;
    let rig = Rig::start(model.section(json!({})), |ctx| ctx.ai("Hello").typed::<Mood>()).await;
    assert_eq!(rig.run().await["value"], json!({"tone": "calm", "score": 7}));
    let seen = model.seen();
    assert_eq!(
        seen[0].json["response_format"]["json_schema"]["schema"]["properties"]["tone"]["type"],
        "string"
    );
    assert!(seen[2].text.contains("/score"), "{}", seen[2].text);

    model.then([says("a"), says("b"), says("c"), says(fenced)]);
    assert_fails(&rig.run().await, "bad_output", "in 3 tries");
    assert_eq!(model.seen().len(), 6);
}

#[tokio::test]
async fn a_retry_waits_as_long_as_it_is_told_and_a_refusal_is_not_repeated() {
    let busy = ([("retry-after", "2")], refuses(429, "slow down")).into_response();
    let model = StandIn::start([busy, says("Hi"), refuses(400, "no such model")]).await;
    let rig = Rig::start(model.section(json!({})), hello).await;
    assert_eq!(rig.run().await["value"], "Hi");
    let seen = model.seen();
    assert!(seen[1].at - seen[0].at >= Duration::from_secs(2));
    assert_fails(&rig.run().await, "refused", "no such model");
    assert_eq!(model.seen().len(), 3);
}

#[tokio::test]
async fn a_fallback_answers_for_a_model_that_is_down_but_not_after_a_piece_is_out() {
    let model = StandIn::start([refuses(503, "down"), streams(&["Hi"]), events_of(piece("Hel"))]).await;
    let rig =
        Rig::start(model.section(json!({"retries": 0, "fallback_models": ["openai/tiny"]})), streamed).await;
    assert_eq!(rig.run().await["model"], "openai/tiny");
    assert_fails(&rig.run().await, "bad_output", "broke off");
    assert_eq!(model.seen().len(), 3);
}

#[tokio::test]
async fn malformed_empty_endless_and_oversized_answers_end_in_a_clear_error() {
    let model = StandIn::start([]).await;
    let section = model.section(json!({"max_tokens": 10, "retries": 0}));
    let (whole, streaming) = (Rig::start(section.clone(), hello).await, Rig::start(section, streamed).await);
    for (rig, answer, kind, words) in [
        (&whole, "<html>".into_response(), "bad_output", "not in its provider's format"),
        (&whole, ok(json!({"choices": []})), "bad_output", "empty answer"),
        (&whole, says(" \n"), "bad_output", "empty answer"),
        (&whole, ok(json!({"error": {"message": "overloaded"}})), "bad_output", "overloaded"),
        (
            &whole,
            ok(json!({"base_resp": {"status_code": 1004, "status_msg": "login fail"}})),
            "refused",
            "login fail",
        ),
        (
            &whole,
            ok(json!({"choices": [{"message": {"refusal": "I will not"}}]})),
            "bad_output",
            "I will not",
        ),
        (&whole, says(&"a".repeat(100_000)), "too_large", "far past max_tokens"),
        (&whole, endless(" ".repeat(8192)), "too_large", "bytes"),
        (&whole, calls(&[("anything", json!({}))]), "bad_output", "offered none"),
        (&streaming, streams(&[]), "bad_output", "empty answer"),
        (&streaming, events_of("data: {\n\n"), "bad_output", "format"),
        (&streaming, endless(piece(&"a".repeat(4096))), "too_large", "bytes"),
        (&streaming, endless(format!(": {}\n\n", "a".repeat(8192))), "too_large", "bytes"),
    ] {
        model.then([answer]);
        assert_fails(&rig.run().await, kind, words);
    }
    let impatient = Rig::start(model.section(json!({"timeout_seconds": 0.3})), streamed).await;
    model.then([stalls_after(piece("Hel"))]);
    assert_fails(&impatient.run().await, "timed_out", "did not finish");
}

#[tokio::test]
async fn the_key_reaches_the_provider_and_no_error_record_log_store_or_redirect() {
    let folder = tempfile::tempdir().unwrap();
    let log_file = folder.path().join("log");
    let logging = tracing_subscriber::fmt().with_writer(std::fs::File::create(&log_file).unwrap());
    // For the whole process, as one for this thread would miss the lines that another test reaches first.
    logging.with_max_level(tracing::Level::DEBUG).init();
    let key_file = folder.path().join("key");
    std::fs::write(&key_file, "sk-very-secret\r\n").unwrap();
    let elsewhere = StandIn::start([says("Hi")]).await;
    let moved = (http::StatusCode::TEMPORARY_REDIRECT, [("location", elsewhere.url())]).into_response();
    let quoted = || ok(json!({"error": {"message": "sk-very-secret is spent"}}));
    let model = StandIn::start([
        refuses(401, "sk-very-secret is wrong"),
        quoted(),
        moved,
        says("you sent sk-very-secret"),
    ])
    .await;
    let rig = Rig::start(model.section(json!({"api_key_file": key_file})), hello).await;

    let outputs = [rig.run().await, rig.run().await, rig.run().await, rig.run().await];
    assert_eq!(model.seen()[0].headers["authorization"], "Bearer sk-very-secret");
    assert_fails(&outputs[0], "refused", "[key] is wrong");
    assert_fails(&outputs[1], "bad_output", "[key] is spent");
    assert_fails(&outputs[2], "refused", "HTTP 307");
    assert_eq!(outputs[3]["value"], "you sent [key]");
    assert!(!json!([outputs, rig.cluster.audit("asker").unwrap()]).to_string().contains("very-secret"));
    assert!(elsewhere.seen().is_empty());
    let log = String::from_utf8_lossy(&std::fs::read(log_file).unwrap()).into_owned();
    assert!(log.contains("DEBUG") && !log.contains("very-secret"));
    let stored = rig.stored();
    assert!(stored.contains("[key] is wrong") && !stored.contains("very-secret"));
}

#[tokio::test]
async fn the_caller_reads_what_failed_but_not_the_providers_words() {
    let model = StandIn::start([refuses(400, "account 1234 is closed")]).await;
    let ask = |name, model: &'static str| {
        Capability::new(name, move |ctx: Context, _: NoInput| async move {
            Ok(ctx.ai("Hello").model(model).await?.value)
        })
    };
    let asker = Agent::from_value(config("asker", json!({"ai": model.section(json!({}))}))).unwrap();
    let asker = asker.capability(ask("known", "openai/small")).capability(ask("unknown", "opnai/small"));
    let cluster = Cluster::start([asker]).await.unwrap();
    for (capability, expected) in [
        ("known", "`openai` refused the request (HTTP 400)"),
        ("unknown", "there is no provider `opnai`; there are anthropic, gemini, minimax, ollama, openai"),
    ] {
        let failed = cluster.caller("ada").unwrap().call::<_, Value>("asker", capability, &json!({})).await;
        let Err(CallError::Failed(task)) = failed else { panic!("{failed:?}") };
        assert_eq!(task.status.text(), expected);
    }
}

#[tokio::test]
async fn a_picture_goes_with_the_prompt() {
    let model = StandIn::start([says("A dot")]).await;
    let look = async |ctx: Context| ctx.ai("What is it?").image("image/png", b"dot").await;
    assert_eq!(Rig::start(model.section(json!({})), look).await.run().await["value"], "A dot");
    let seen = &model.seen()[0].text;
    assert!(seen.contains("What is it?") && seen.contains("data:image/png;base64,ZG90"), "{seen}");
}
