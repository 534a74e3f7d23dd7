//! What a tool loop must hand back to each provider, and what each leaves out of a call or adds to an answer.

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};
use weave::prelude::*;

use crate::{
    formats::*,
    rig::{Rig, assert_fails},
    stand_in::*,
    tools::{add, ask},
};

/// The request that follows the turn `first`. It must be the same after a crash.
async fn after(name: &str, first: Value, last: Value) -> Seen {
    let model = StandIn::start([ok(first)]).await;
    let mut rig = Rig::start(section(&model, name), ask).await;
    let task = rig.begin().await;
    rig.task_when(&task, |task| task.status.state.is_terminal() || model.seen().len() == 2).await;
    model.then([ok(last)]);
    rig.crash().await;
    let answer = rig.output_of(&task).await;
    assert_eq!(answer["value"], "Five", "{answer}");
    assert!(answer["trace"]["calls"].as_array().unwrap().iter().all(|it| it["error"].is_null()), "{answer}");
    let mut seen = model.seen();
    assert_eq!((seen.len(), &seen[1].json), (3, &seen[2].json));
    seen.remove(2)
}

fn function_call() -> Value {
    json!({"type": "function_call", "id": "fc_1", "call_id": "a", "name": add().0, "arguments": add().1.to_string()})
}

#[tokio::test]
async fn a_compatible_server_gets_its_reasoning_back() {
    let call = json!({
        "id": "a", "type": "function", "function": {"name": add().0, "arguments": add().1.to_string()},
        "extra_content": {"google": {"thought_signature": "signed"}},
    });
    let message = json!({
        "role": "assistant", "content": "<think>Add.</think>\n", "tool_calls": [call],
        "reasoning_content": " I add.\n", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}],
    });
    let last = text_of("openai/a", "<think>So {it} is.</think>\n\nFive", None);
    assert_eq!(
        after("minimax/a", chat(message.clone(), "tool_calls"), last).await.json["messages"][1],
        message
    );
}

#[tokio::test]
async fn deepseek_takes_tools_after_a_turn_that_has_no_reasoning() {
    let model = StandIn::start([says("Five")]).await;
    let follow_up = |ctx: Context| ctx.ai("Sum?").after("Hi", "Hello").tools(ctx.tools()).into_future();
    let answer = Rig::start(section(&model, "openai/deepseek-v4-pro"), follow_up).await.run().await;
    assert_eq!(answer["value"], "Five", "{answer}");
}

#[tokio::test]
async fn anthropic_gets_its_thinking_blocks_back_in_order() {
    let content = json!([
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "text", "text": "Adding."},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "tool_use", "id": "toolu_1", "name": add().0, "input": add().1},
    ]);
    let seen =
        after("anthropic/a", claude(content.clone(), "tool_use"), text_of("anthropic/a", "Five", None));
    assert_eq!(seen.await.json["messages"][1]["content"], content);
}

#[tokio::test]
async fn gemini_gets_each_signature_back_on_its_part() {
    let parts = json!([
        {"text": "Adding.", "thoughtSignature": "one"},
        {"functionCall": {"id": "a", "name": add().0, "args": add().1}, "thoughtSignature": "two"},
        {"functionCall": {"name": "worker__wipe"}},
    ]);
    let seen = after("gemini/gemini-3-pro", gemini(parts.clone(), "STOP"), text_of("gemini/a", "Five", None));
    assert_eq!(seen.await.json["contents"][1]["parts"], parts);
}

#[tokio::test]
async fn ollama_gets_its_thinking_back_and_every_result() {
    let calls = json!([{"function": {"name": add().0, "arguments": add().1}}, {"function": {"name": "worker__wipe"}}]);
    let first =
        ollama(json!({"role": "assistant", "content": "", "thinking": "Add.", "tool_calls": calls}), "stop");
    let seen = after("ollama/a", first, text_of("ollama/a", "Five", None)).await;
    assert_eq!((&seen.json["messages"][1]["thinking"], seen.tool_results().len()), (&json!("Add."), 2));
}

#[tokio::test]
async fn openais_newer_models_get_tools_and_their_reasoning_on_the_responses_api() {
    let thought = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"});
    let output = json!([thought, function_call()]);
    let seen = after("openai/gpt-5.6", response(output), response_text("Five")).await;
    assert_eq!((&*seen.line, &seen.json["store"]), ("POST /v1/responses", &json!(false)));
    assert_eq!([&seen.json["input"][1], &seen.json["input"][2]], [&thought, &function_call()]);
}

#[tokio::test]
async fn a_server_that_wants_openais_other_api_gets_it() {
    let elsewhere = refuses(400, "To use function tools, use /v1/responses");
    let model =
        StandIn::start([elsewhere, ok(response(json!([function_call()]))), ok(response_text("Five"))]).await;
    assert_eq!(Rig::start(section(&model, "openai/my-deployment"), ask).await.run().await["value"], "Five");

    model.then([StatusCode::NOT_FOUND.into_response(), calls(&[add()]), says("Five")]);
    assert_eq!(Rig::start(section(&model, "openai/gpt-5.5"), ask).await.run().await["value"], "Five");
    let is_responses: Vec<_> = model.seen().iter().map(|seen| seen.line.ends_with("responses")).collect();
    assert_eq!(is_responses, [false, true, true, true, false, false]);
}

#[tokio::test]
async fn a_model_that_wants_max_completion_tokens_gets_the_limit_under_that_name() {
    let refusal = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
    let model = StandIn::start([refuses(400, refusal), says("Hi")]).await;
    let rig = Rig::start(model.section(json!({"max_tokens": 7})), |ctx| ctx.ai("Hello").into_future()).await;
    assert_eq!(rig.run().await["value"], "Hi");
    let body = &model.seen()[1].json;
    assert_eq!((&body["max_completion_tokens"], body.get("max_tokens")), (&json!(7), None));
}

#[tokio::test]
async fn reasoning_goes_to_no_other_model_and_is_dropped_once_its_own_refuses_it() {
    let thinking = json!({"type": "thinking", "thinking": "Private.", "signature": "signed"});
    let call = json!({"type": "tool_use", "id": "toolu_1", "name": add().0, "input": add().1});
    let model = StandIn::start([
        ok(claude(json!([thinking, call]), "tool_use")),
        refuses(
            400,
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        ),
        refuses(403, "closed"),
        ok(text_of("gemini/a", "Five", None)),
    ])
    .await;
    let mut section = section(&model, "anthropic/a");
    section["fallback_models"] = json!(["gemini/gemini-3-pro"]);
    assert_eq!(Rig::start(section, ask).await.run().await["value"], "Five");
    let is_signed: Vec<_> = model.seen().iter().map(|seen| seen.text.contains("signed")).collect();
    assert_eq!(is_signed, [false, true, false, false]);
}

#[tokio::test]
async fn a_call_may_lack_its_id_type_or_arguments() {
    let bare = json!([
        {"function": {"name": "worker__wipe"}},
        {"id": null, "type": "function", "function": {"name": "worker__wipe", "arguments": null}},
        {"id": "", "type": "function", "function": {"name": "worker__wipe", "arguments": " "}},
    ]);
    for (name, first, last, count) in [
        ("openai/a", chat(json!({"tool_calls": bare}), "tool_calls"), text_of("openai/a", "Done", None), 3),
        (
            "anthropic/a",
            claude(
                json!([{"type": "text", "text": ""}, {"type": "tool_use", "name": "worker__wipe"}]),
                "tool_use",
            ),
            text_of("anthropic/a", "Done", None),
            1,
        ),
        (
            "openai/gpt-6",
            response(json!([{"type": "function_call", "name": "worker__wipe"}])),
            response_text("Done"),
            1,
        ),
    ] {
        let model = StandIn::start([ok(first), ok(last)]).await;
        let rig = Rig::start(section(&model, name), ask).await;
        let answer = rig.run().await;
        assert_eq!((&answer["value"], rig.effects.lock().len()), (&json!("Done"), count), "{answer}");
    }
}

#[tokio::test]
async fn a_thought_at_the_start_of_a_stream_is_not_the_answer() {
    let model = StandIn::start([]).await;
    let rig = Rig::start(section(&model, "minimax/a"), async |ctx: Context| {
        ctx.ai("Hello").stream_output().await.map(drop)
    })
    .await;
    for (pieces, expected) in [
        (&["\n<th", "ink>Hé…</thi", "nk>\n", "\nA <think> tag"][..], "A <think> tag"),
        (&["<think>One</think> <think>Two</think><", "b>Bold"], "<b>Bold"),
        (&["<", "b>Bold"], "<b>Bold"),
        (&["<th"], "<th"),
    ] {
        model.then([streams(pieces)]);
        assert_eq!(rig.output_of(&rig.begin().await).await, expected);
    }
    model.then([streams(&["<think>Never done"])]);
    assert_fails(&rig.run().await, "bad_output", "empty answer");
}

#[tokio::test]
async fn a_rate_limit_inside_http_200_is_retried() {
    let limited =
        |code: u32| json!({"choices": null, "base_resp": {"status_code": code, "status_msg": "later"}});
    let model = StandIn::start([ok(limited(1002)), says("Hi"), ok(limited(1024)), streams(&["Hi"])]).await;
    model.then([sse(&[limited(1039)]), streams(&["Hi"])]);
    let rig = Rig::start(section(&model, "minimax/a"), async |ctx: Context| {
        let stream = || ctx.ai("Again").stream(|piece| ctx.progress(piece));
        Ok([ctx.ai("Hello").await?.value, stream().await?.value, stream().await?.value])
    });
    assert_eq!(rig.await.run().await, json!(["Hi", "Hi", "Hi"]));
}

#[tokio::test]
async fn a_used_up_quota_is_not_retried() {
    let error = json!({"error": {"message": "Check your plan", "type": "insufficient_quota", "code": null}});
    let model =
        StandIn::start([(StatusCode::TOO_MANY_REQUESTS, ok(error)).into_response(), says("Hi")]).await;
    let rig = Rig::start(section(&model, "openai/a"), |ctx| ctx.ai("Hello").into_future()).await;
    assert_fails(&rig.run().await, "refused", "quota");
    assert_eq!(model.seen().len(), 1);
}
