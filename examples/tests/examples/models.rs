//! The examples that use a model, on a scripted one.

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::program::{command, lines_of};

/// `reply` makes the model's message from the request.
async fn lines_on_model(example: &str, reply: fn(&Value) -> Value) -> Vec<String> {
    let answer = move |Json(request): Json<Value>| async move {
        Json(json!({"choices": [{"message": reply(&request), "finish_reason": "stop"}]}))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/chat/completions", post(answer))).into_future());
    lines_of(command(example).env("WEAVE_AI__MODEL", "openai/gpt-4o-mini").env("WEAVE_AI__BASE_URL", url))
        .await
}

#[tokio::test]
async fn orchestrator() {
    let lines = lines_on_model("orchestrator", |request| {
        let call = |name| json!({"id": name, "type": "function", "function": {"name": name, "arguments": r#"{"city": "Tokyo"}"#}});
        match request["messages"][1].is_null() {
            true => json!({"tool_calls": [call("station__forecast"), call("station__alarm")]}),
            false => json!({"content": "It is clear."}),
        }
    });
    let lines = lines.await;
    assert!(lines[0].contains(r#""celsius":21"#) && lines[1].contains("was not offered"), "{lines:?}");
    assert_eq!(lines[2], r#""It is clear.""#);
}

#[tokio::test]
async fn the_handoffs_summarizer_uses_a_model_that_is_configured() {
    let lines = lines_on_model("handoff", |_| json!({"content": "A jam since Monday."})).await;
    assert_eq!(lines[0], "triage gets: A jam since Monday.");
}
