//! Answers in each provider's own format. Each counts 1,000 tokens in and 100 out.

use axum::response::Response;
use serde_json::{Value, json};

use crate::stand_in::{StandIn, events_of};

/// An `ai` section for `model`, with every built-in provider at the stand-in.
pub(crate) fn section(stand_in: &StandIn, model: &str) -> Value {
    let here = json!({"base_url": stand_in.url()});
    let providers =
        json!({"openai": here, "anthropic": here, "gemini": here, "ollama": here, "minimax": here});
    json!({"model": model, "providers": providers, "retries": 1})
}

pub(crate) fn chat(message: Value, finish: &str) -> Value {
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100});
    json!({"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage})
}

pub(crate) fn response(output: Value) -> Value {
    let usage = json!({"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100});
    json!({"id": "resp_1", "model": "any", "status": "completed", "error": null, "output": output, "usage": usage})
}

pub(crate) fn response_text(text: &str) -> Value {
    response(
        json!([{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]),
    )
}

pub(crate) fn claude(content: Value, stop: &str) -> Value {
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    json!({"type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage})
}

pub(crate) fn gemini(parts: Value, finish: &str) -> Value {
    json!({
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100},
    })
}

pub(crate) fn ollama(message: Value, reason: &str) -> Value {
    json!({"message": message, "done": true, "done_reason": reason, "prompt_eval_count": 1000, "eval_count": 100})
}

/// `text` as `model` says it, with this reason for its end, or else the usual one.
pub(crate) fn text_of(model: &str, text: &str, reason: Option<&str>) -> Value {
    let message = json!({"role": "assistant", "content": text});
    match model.split_once('/').unwrap().0 {
        "anthropic" => claude(json!([{"type": "text", "text": text}]), reason.unwrap_or("end_turn")),
        "gemini" => gemini(json!([{"text": text}]), reason.unwrap_or("STOP")),
        "ollama" => ollama(message, reason.unwrap_or("stop")),
        _ => chat(message, reason.unwrap_or("stop")),
    }
}

pub(crate) fn sse(events: &[Value]) -> Response {
    let named =
        |event: &Value| event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    events_of(events.iter().map(|event| format!("{}data: {event}\n\n", named(event))).collect::<String>())
}
