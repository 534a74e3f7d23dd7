//! A provider that answers from a script, and remembers what it was asked.

use std::{collections::VecDeque, convert::Infallible, future::pending, sync::Arc, time::Instant};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{formats::chat, rig::eventually, rules};

pub(crate) struct StandIn {
    pub(crate) origin: String,
    script: Arc<Mutex<VecDeque<Response>>>,
    seen: Arc<Mutex<Vec<Seen>>>,
    _serving: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub(crate) struct Seen {
    /// The method, the path and the query.
    pub(crate) line: String,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) json: Value,
    pub(crate) at: Instant,
}

impl StandIn {
    /// A request that finds the script used up waits for ever.
    pub(crate) async fn start(script: impl IntoIterator<Item = Response>) -> Self {
        let (script, seen) =
            (Arc::new(Mutex::new(VecDeque::from_iter(script))), Arc::<Mutex<Vec<_>>>::default());
        let answer = {
            let (script, seen) = (script.clone(), seen.clone());
            move |request: Request| async move {
                let (head, body) = request.into_parts();
                let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
                let (line, json) =
                    (format!("{} {}", head.method, head.uri), text.parse().unwrap_or_default());
                let request = Seen { line, headers: head.headers, text, json, at: Instant::now() };
                let next = match rules::check(&request) {
                    Ok(()) => script.lock().pop_front(),
                    Err(objection) => Some(refuses(400, &objection)),
                };
                seen.lock().push(request);
                match next {
                    Some(response) => response,
                    None => pending().await,
                }
            }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let serving =
            tokio::spawn(async { axum::serve(listener, Router::new().fallback(answer)).await.unwrap() });
        Self { origin, script, seen, _serving: AbortOnDropHandle::new(serving) }
    }

    pub(crate) fn url(&self) -> String {
        format!("{}/v1", self.origin)
    }

    /// An `ai` section for the model `openai/small`, here, with `more` keys.
    pub(crate) fn section(&self, mut more: Value) -> Value {
        more["model"] = "openai/small".into();
        more["base_url"] = self.url().into();
        more
    }

    pub(crate) fn then(&self, more: impl IntoIterator<Item = Response>) {
        self.script.lock().extend(more);
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    pub(crate) async fn await_requests(&self, count: usize) {
        eventually(async || (self.seen.lock().len() >= count).then_some(())).await;
    }
}

impl Seen {
    pub(crate) fn tool_names(&self) -> Vec<&str> {
        let tools = self.json["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
    }

    pub(crate) fn tool_results(&self) -> Vec<Value> {
        let results =
            self.json["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool");
        results.map(|message| message["content"].as_str().unwrap().parse().unwrap()).collect()
    }
}

pub(crate) fn ok(body: Value) -> Response {
    Json(body).into_response()
}

pub(crate) fn refuses(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"error": {"message": message}}))).into_response()
}

/// It counts 1,000 tokens in and 100 out.
pub(crate) fn says(text: &str) -> Response {
    completion(json!({"role": "assistant", "content": text}), "stop")
}

pub(crate) fn calls(wanted: &[(&str, Value)]) -> Response {
    let calls = wanted.iter().enumerate().map(|(index, (name, arguments))| {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), Into::into);
        json!({"id": format!("call_{index}"), "type": "function", "function": {"name": name, "arguments": arguments}})
    });
    completion(
        json!({"role": "assistant", "content": null, "tool_calls": calls.collect::<Vec<_>>()}),
        "tool_calls",
    )
}

pub(crate) fn streams(pieces: &[&str]) -> Response {
    let end = json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage()});
    let events: String = pieces.iter().map(|text| piece(text)).collect();
    events_of(format!("{events}data: {end}\n\ndata: [DONE]\n\n"))
}

pub(crate) fn piece(text: &str) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]}))
}

pub(crate) fn events_of(body: impl Into<Body>) -> Response {
    ([("content-type", "text/event-stream")], body.into()).into_response()
}

pub(crate) fn endless(text: String) -> Response {
    events_of(Body::from_stream(stream::repeat(Ok::<_, Infallible>(text))))
}

pub(crate) fn stalls_after(text: String) -> Response {
    events_of(Body::from_stream(stream::iter([Ok::<_, Infallible>(text)]).chain(stream::pending())))
}

fn completion(message: Value, finish: &str) -> Response {
    ok(chat(message, finish))
}

fn usage() -> Value {
    json!({"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100})
}
