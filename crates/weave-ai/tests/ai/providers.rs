//! Each provider's own format, through a tool call and a stream.

use axum::response::Response;
use serde_json::json;
use weave::prelude::*;

use crate::{
    formats::sse,
    rig::{OPEN, Rig},
    stand_in::*,
};

/// The script holds a call of `worker__add`, the answer `Five`, and that answer as a stream.
async fn converse(provider: &str, path: &str, script: [Response; 3]) -> Vec<Seen> {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "the-key").unwrap();
    let model = StandIn::start(script).await;
    let settings = json!({"base_url": format!("{}{path}", model.origin), "api_key_file": key.path()});
    let section = json!({"model": format!("{provider}/small"), "providers": {provider: settings}});
    let rig = Rig::under([OPEN, OPEN], section, async |ctx: Context| {
        let first = ctx.ai("2 + 3?").tools(Tools::default().tag("math")).await?;
        Ok((first, ctx.ai("Again").stream(|piece| ctx.progress(piece)).await?))
    });
    let answers = rig.await.run().await;
    assert_eq!([&answers[0]["value"], &answers[1]["value"]], ["Five", "Five"], "{answers}");
    assert_eq!(answers[0]["trace"]["calls"][0]["result"], json!({"sum": 5}));
    assert_eq!([&answers[0]["usage"]["input_tokens"], &answers[1]["usage"]["input_tokens"]], [2000, 1000]);
    let seen = model.seen();
    assert!(seen[1].text.contains("sum") && !seen[1].line.contains("the-key"));
    seen
}

#[tokio::test]
async fn a_compatible_server_under_a_name_of_its_own() {
    let script = [calls(&[("worker__add", json!({"a": 2, "b": 3}))]), says("Five"), streams(&["Fi", "ve"])];
    assert_eq!(converse("local", "/api/", script).await[0].line, "POST /api/chat/completions");
}

#[tokio::test]
async fn anthropic() {
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    let message =
        |block, stop| ok(json!({"type": "message", "content": [block], "stop_reason": stop, "usage": usage}));
    let script = [
        message(
            json!({"type": "tool_use", "id": "toolu_1", "name": "worker__add", "input": {"a": 2, "b": 3}}),
            "tool_use",
        ),
        message(json!({"type": "text", "text": "Five"}), "end_turn"),
        sse(&[
            json!({"type": "message_start", "message": {"usage": usage}}),
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Five"}}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}}),
            json!({"type": "message_stop"}),
        ]),
    ];
    let seen = converse("anthropic", "/v1", script).await;
    assert_eq!(
        (&*seen[0].line, &seen[0].headers["x-api-key"]),
        ("POST /v1/messages", &"the-key".parse().unwrap())
    );
    assert!(seen[0].headers.contains_key("anthropic-version"));
}

#[tokio::test]
async fn gemini() {
    let answer = |part| {
        json!({
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100},
        })
    };
    let call = json!({"functionCall": {"name": "worker__add", "args": {"a": 2, "b": 3}}});
    let script =
        [ok(answer(call)), ok(answer(json!({"text": "Five"}))), sse(&[answer(json!({"text": "Five"}))])];
    let seen = converse("gemini", "/v1beta", script).await;
    assert_eq!(seen[0].line, "POST /v1beta/models/small:generateContent");
    assert_eq!(seen[2].line, "POST /v1beta/models/small:streamGenerateContent?alt=sse");
    assert_eq!(seen[0].headers["x-goog-api-key"], "the-key");
}

#[tokio::test]
async fn ollama() {
    let done = |message| json!({"model": "small", "message": message, "done": true, "done_reason": "stop", "prompt_eval_count": 1000, "eval_count": 100});
    let text = |text| json!({"role": "assistant", "content": text});
    let call = json!({"function": {"name": "worker__add", "arguments": {"a": 2, "b": 3}}});
    let lines = format!("{}\n{}\n", json!({"message": text("Five"), "done": false}), done(text("")));
    let script = [
        ok(done(json!({"role": "assistant", "content": "", "tool_calls": [call]}))),
        ok(done(text("Five"))),
        events_of(lines),
    ];
    assert_eq!(converse("ollama", "", script).await[0].line, "POST /api/chat");
}
