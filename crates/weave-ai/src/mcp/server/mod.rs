//! Weave as an MCP server. One endpoint answers the messages that HTTP or standard I/O carries.

mod call;
mod elicitation;
mod http;
mod listing;
mod local_tasks;
mod open_requests;
mod request;
mod stdio;
mod task_creation;
mod tasks;

use std::{pin::pin, sync::Arc};

use serde_json::{Value, json, value::RawValue};
use tokio::sync::mpsc;
use weave_agent::Requester;

pub use self::{http::McpRoute, stdio::McpGateway};
use self::{
    local_tasks::LocalTasks,
    open_requests::{OpenRequest, OpenRequests},
    request::{Client, Incoming, Params, Request, Session, TASKS_EXTENSION, versions},
};
use super::{
    ServerTools,
    fleet::{Answer, Fleet, raw, scope_of, tool_error},
    message::{self, INTERNAL_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError, SESSION_VERSIONS},
};

/// The code that the Language Server Protocol gives a canceled request. MCP has none.
const CANCELED: i64 = -32800;

struct Endpoint {
    fleet: Fleet,
    open_requests: Arc<OpenRequests>,
    local_tasks: Arc<LocalTasks>,
}

/// Takes the messages that go to the client before a request's answer.
type Outbox = mpsc::Sender<Vec<u8>>;

/// One request, while it is being answered.
struct Exchange {
    endpoint: Arc<Endpoint>,
    /// The one server whose tools are offered. With none, the whole fleet's are.
    server: Option<Arc<ServerTools>>,
    requester: Requester,
    client: Client,
    outbox: Option<Outbox>,
    place: OpenRequest,
}

/// A response, ready to be sent.
struct Reply {
    json: Vec<u8>,
    error_code: Option<i64>,
}

impl Endpoint {
    fn new(fleet: Fleet, max_open_requests: usize) -> Arc<Self> {
        let open_requests = Arc::new(OpenRequests::new(max_open_requests));
        Arc::new(Self { fleet, open_requests, local_tasks: Arc::default() })
    }

    /// Acts on a message that gets no answer, and hands any other back.
    fn take_note(&self, requester: &Requester, session: &Session, incoming: Incoming) -> Option<Request> {
        match incoming {
            Incoming::Request(request) => return Some(request),
            Incoming::Cancel(id) => self.open_requests.cancel(&scope_of(requester), &session.name_of(&id)),
            Incoming::Response { id, result } => self.open_requests.reply(&scope_of(requester), &id, result),
            Incoming::Other => {}
        }
        None
    }

    /// The request can be canceled as soon as this returns, if it has a `session`.
    fn answer(
        self: &Arc<Self>,
        requester: Requester,
        server: Option<Arc<ServerTools>>,
        session: Option<&Session>,
        request: Request,
        outbox: Option<Outbox>,
    ) -> impl Future<Output = Reply> + use<> {
        let Request { id, method, params, client } = request;
        let place = self.open_requests.enter(scope_of(&requester), session.map(|it| it.name_of(&id)));
        let endpoint = self.clone();
        async move {
            let answer = match place {
                Ok(place) => {
                    let exchange = Exchange { endpoint, server, requester, client, outbox, place };
                    let answer =
                        exchange.place.unless_canceled(pin!(exchange.dispatch(&method, params))).await;
                    answer.unwrap_or_else(|| Err(RpcError::new(CANCELED, "the request was canceled")))
                }
                Err(limit) if method == "tools/call" && params.task.is_none() => {
                    Ok(tool_error(format!("not called: {limit} calls are open already")))
                }
                Err(limit) => {
                    Err(RpcError::new(INTERNAL_ERROR, format!("{limit} requests are open already")))
                }
            };
            match answer {
                Ok(result) => Reply::of(&id, &result, client),
                Err(error) => Reply::refusal(Some(&id), &error),
            }
        }
    }
}

impl Exchange {
    /// What is seldom asked is boxed, to keep the future of a call small.
    async fn dispatch(&self, method: &str, params: Params) -> Answer {
        match (method, self.client.is_stateless) {
            ("tools/call", _) => self.call_tool(params).await,
            ("tools/list", _) => Box::pin(self.list_tools(params)).await,
            ("server/discover", true) => Ok(discovery()),
            ("initialize", false) => Ok(handshake(params.protocol_version.as_deref())),
            ("ping", false) => Ok(raw(&json!({}))),
            ("tasks/get", _) => Box::pin(self.get_task(params)).await,
            ("tasks/cancel", _) => Box::pin(self.cancel_task(params)).await,
            ("tasks/update", true) => Box::pin(self.update_task(params)).await,
            ("tasks/result", false) => Box::pin(self.task_result(params)).await,
            _ => Err(RpcError::new(METHOD_NOT_FOUND, "there is no such method; only tools are served")),
        }
    }
}

impl Reply {
    /// A tool's result is passed on as it came, but 2026-07-28 wants each result to name its type.
    fn of(id: &RawValue, result: &RawValue, client: Client) -> Self {
        let mut json = message::response(id, result);
        if client.is_stateless && json.ends_with(b"}}") && !has_result_type(result) {
            json.truncate(json.len() - 2);
            let is_empty = json.trim_ascii_end().ends_with(b"{");
            json.extend_from_slice(&br#","resultType":"complete"}}"#[usize::from(is_empty)..]);
        }
        Self { json, error_code: None }
    }

    fn too_large() -> Self {
        Self::refusal(None, &RpcError::new(INVALID_REQUEST, "the message is over 4 MiB"))
    }

    fn refusal(id: Option<&RawValue>, error: &RpcError) -> Self {
        Self { json: message::error_response(id, error), error_code: Some(error.code) }
    }
}

fn has_result_type(result: &RawValue) -> bool {
    #[derive(serde::Deserialize)]
    struct Typed {
        #[serde(rename = "resultType")]
        _result_type: serde::de::IgnoredAny,
    }
    result.get().contains("\"resultType\"") && serde_json::from_str::<Typed>(result.get()).is_ok()
}

fn discovery() -> Box<RawValue> {
    raw(&json!({
        "supportedVersions": versions(),
        "capabilities": {"tools": {}, "extensions": {TASKS_EXTENSION: {}}},
        "_meta": {"io.modelcontextprotocol/serverInfo": server_info()},
        "ttlMs": 0,
        "cacheScope": "private",
    }))
}

fn handshake(offered: Option<&str>) -> Box<RawValue> {
    let version = offered.filter(|it| SESSION_VERSIONS.contains(it)).unwrap_or(SESSION_VERSIONS[0]);
    let mut capabilities = json!({"tools": {}});
    if version == SESSION_VERSIONS[0] {
        capabilities["tasks"] = json!({"cancel": {}, "requests": {"tools": {"call": {}}}});
    }
    raw(&json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": server_info()}))
}

fn server_info() -> Value {
    json!({"name": "weave", "version": env!("CARGO_PKG_VERSION")})
}
