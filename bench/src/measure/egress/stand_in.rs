//! One server for all that a sidecar talks to: its upstream, a model's provider and an MCP server.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use weave::{
    a2a::Body,
    transport::{LocalLimits, LocalListener, LocalServer},
};

pub(super) const EVENTS: usize = 100;
pub(super) const LARGE_BYTES: usize = 100_000;
/// Every answer ends with it.
pub(super) const LAST_WORD: &str = "farewell";

pub(super) struct StandIn {
    pub(super) address: SocketAddr,
    /// That of the latest task.
    pub(super) token: watch::Receiver<String>,
    _server: LocalServer,
}

struct Answers {
    address: SocketAddr,
    token: watch::Sender<String>,
    large_text: String,
}

/// What the stand-in reads of any request.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Asked {
    id: Value,
    method: String,
    params: Value,
    stream: bool,
}

impl StandIn {
    pub(super) async fn start() -> Result<Self> {
        let listener = LocalListener::bind(([127, 0, 0, 1], 0).into()).await?;
        let (address, (sender, token)) =
            (listener.local_addr().context("no port")?, watch::channel(String::new()));
        let answers =
            Arc::new(Answers { address, token: sender, large_text: json!(prose(LARGE_BYTES)).to_string() });
        let limits = LocalLimits { max_connections: 1024, connection_lifetime: None };
        let server = listener.serve(limits, move |request| answers.clone().to(request));
        Ok(Self { address, token, _server: server })
    }
}

pub(super) fn prose(bytes: usize) -> String {
    let sentence = "The customer wrote \"where is my parcel?\" on Monday, and has had no answer since.\n";
    sentence.repeat(bytes.div_ceil(sentence.len()))
}

impl Answers {
    async fn to(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let asked: Asked = serde_json::from_slice(&body).unwrap_or_default();
        let result = match (head.uri.path(), &*asked.method) {
            ("/v1/chat/completions", _) if asked.stream => return typed("text/event-stream", events()),
            ("/v1/chat/completions", _) => return of_json(completion("message", LAST_WORD, Some("stop"))),
            ("/.well-known/agent-card.json", _) => return of_json(self.card()),
            (_, "tools/call") if asked.params["arguments"]["order"] == "large" => {
                let (text, last) = (&self.large_text, json!({"type": "text", "text": LAST_WORD}));
                format!(r#"{{"content":[{{"type":"text","text":{text}}},{last}]}}"#)
            }
            (_, "tools/call") => json!({"content": [{"type": "text", "text": LAST_WORD}]}).to_string(),
            (_, "tools/list") => {
                let schema = json!({"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]});
                json!({"tools": [{"name": "read_order", "description": "Reads an order", "inputSchema": schema}]}).to_string()
            }
            (_, "initialize") => {
                let about = json!({"name": "orders", "version": "1"});
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about})
                    .to_string()
            }
            (_, "SendStreamingMessage") => {
                let token = head.headers.get("x-weave-token").and_then(|token| token.to_str().ok());
                self.token.send_replace(token.unwrap_or_default().to_owned());
                return working(&asked);
            }
            _ => {
                let mut accepted = Response::new(Body::default());
                *accepted.status_mut() = http::StatusCode::ACCEPTED;
                return accepted;
            }
        };
        of_json(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, asked.id))
    }

    fn card(&self) -> String {
        let url = format!("http://{}/", self.address);
        let card = json!({
            "name": "upstream", "description": "Works", "version": "1", "capabilities": {"streaming": true},
            "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "work", "name": "work", "description": "Works", "tags": ["work"]}],
        });
        card.to_string()
    }
}

/// A stream that stays open, so that the sidecar need not ask after its task.
fn working(Asked { id, params, .. }: &Asked) -> Response<Body> {
    let name = &params["message"]["messageId"];
    let task = json!({"id": name, "contextId": name, "status": {"state": "TASK_STATE_WORKING"}});
    let event = format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": id, "result": {"task": task}}));
    let events =
        stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(event)))]).chain(stream::pending());
    typed("text/event-stream", Body::new(StreamBody::new(events)))
}

fn completion(member: &str, text: &str, reason: Option<&str>) -> String {
    let usage = if reason.is_some() { r#"{"prompt_tokens":70,"completion_tokens":100}"# } else { "null" };
    let choice =
        format!(r#"{{"index":0,"{member}":{{"content":"{text}"}},"finish_reason":{}}}"#, json!(reason));
    format!(
        r#"{{"id":"chatcmpl-0123456789","created":1790000000,"model":"small","choices":[{choice}],"usage":{usage}}}"#
    )
}

/// There is a pause after each event, as after a model's tokens.
fn events() -> Body {
    let events = stream::iter(1..=EVENTS).then(|number| async move {
        let event = match number {
            EVENTS => format!("data: {}\n\ndata: [DONE]\n\n", completion("delta", LAST_WORD, Some("stop"))),
            _ => format!("data: {}\n\n", completion("delta", " word", None)),
        };
        if number > 1 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok::<_, Infallible>(Frame::data(Bytes::from(event)))
    });
    Body::new(StreamBody::new(events))
}

fn of_json(text: String) -> Response<Body> {
    typed("application/json", Body::new(Full::<Bytes>::from(text)))
}

fn typed(media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert("content-type", http::HeaderValue::from_static(media_type));
    response
}
