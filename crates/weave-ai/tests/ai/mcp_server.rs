//! An MCP server on loopback. A call answers with its argument `result`, or fails with its argument `error`.

use std::sync::Arc;

use axum::{
    Json, Router,
    response::{IntoResponse, Response},
    routing::post,
};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::stand_in::ok;

const STATELESS: &str = "2026-07-28";

pub(crate) struct McpStandIn {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
    _serving: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    schemas: Value,
    session: usize,
    /// The body of the 400 for a lost session, from the request's ID.
    lost: Option<fn(&Value) -> Response>,
    is_stateless: bool,
    calls: Vec<Value>,
}

impl McpStandIn {
    /// With each tool's schema, by name.
    pub(crate) async fn start(schemas: Value) -> Self {
        let state = Arc::new(Mutex::new(State { schemas, ..State::default() }));
        let shared = state.clone();
        let answer = async move |headers: HeaderMap, Json(request): Json<Value>| {
            shared.lock().answer(&headers, &request)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let router = Router::new().route("/mcp", post(answer));
        let serving = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, state, _serving: AbortOnDropHandle::new(serving) }
    }

    pub(crate) fn added_to(&self, mut section: Value) -> Value {
        section["mcp_servers"] = json!({"notes": {"url": self.url}});
        section
    }

    pub(crate) fn lose_session(&self, lost: fn(&Value) -> Response) {
        let mut state = self.state.lock();
        (state.session, state.lost) = (state.session + 1, Some(lost));
    }

    pub(crate) fn speak_only_2026(&self) {
        self.state.lock().is_stateless = true;
    }

    pub(crate) fn calls(&self) -> Vec<Value> {
        self.state.lock().calls.clone()
    }
}

impl State {
    fn answer(&mut self, headers: &HeaderMap, request: &Value) -> Response {
        let (id, method, params) = (&request["id"], request["method"].as_str().unwrap(), &request["params"]);
        let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
        let (session, capabilities) = (self.session.to_string(), json!({"tools": {}}));
        if self.is_stateless {
            let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
            if version != STATELESS
                || header("mcp-protocol-version") != STATELESS
                || header("mcp-method") != method
            {
                return (StatusCode::BAD_REQUEST, error(id, -32022, "Unsupported protocol version"))
                    .into_response();
            }
        } else if method != "initialize" && header("mcp-session-id") != session {
            return (StatusCode::BAD_REQUEST, self.lost.unwrap()(id)).into_response();
        }
        let mut result = match method {
            _ if id.is_null() => return StatusCode::ACCEPTED.into_response(),
            "initialize" => {
                let about = json!({"name": "notes", "version": "1"});
                json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": about})
            }
            "server/discover" => {
                json!({"supportedVersions": [STATELESS], "capabilities": capabilities, "ttlMs": 0, "cacheScope": "private"})
            }
            "tools/list" => {
                let tools = self.schemas.as_object().unwrap().iter();
                json!({"tools": tools.map(|(name, it)| json!({"name": name, "inputSchema": it})).collect::<Vec<_>>()})
            }
            "tools/call" => {
                let arguments = &params["arguments"];
                self.calls.push(arguments.clone());
                if let Some(message) = arguments["error"].as_str() {
                    return error(id, -32000, message);
                }
                arguments
                    .get("result")
                    .cloned()
                    .unwrap_or(json!({"content": [{"type": "text", "text": "done"}]}))
            }
            _ => json!({}),
        };
        if self.is_stateless {
            result["resultType"] = "complete".into();
        }
        let session = (!self.is_stateless).then_some([("mcp-session-id", session)]);
        (session, ok(json!({"jsonrpc": "2.0", "id": id, "result": result}))).into_response()
    }
}

pub(crate) fn error(id: &Value, code: i32, message: &str) -> Response {
    ok(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))
}
