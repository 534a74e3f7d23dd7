//! Streamable HTTP. An answer is plain JSON, unless progress or a question comes before it.

use std::{convert::Infallible, fmt, pin::Pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode,
    header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE},
};
use http_body_util::Full;
use tokio::sync::mpsc;
use uuid::Uuid;
use weave_agent::{Requester, Route, a2a::Body};

use super::{
    Endpoint, Reply,
    request::{Incoming, Request, Session},
    tasks::MISSING_CAPABILITY,
};
use crate::{
    Ai, Tools,
    mcp::{
        MAX_MESSAGE_BYTES, ServerTools,
        fleet::Fleet,
        message::{
            HEADER_MISMATCH, INVALID_REQUEST, METHOD_HEADER, METHOD_NOT_FOUND, NAME_HEADER, RpcError,
            SESSION_HEADER, VERSION_HEADER, decode_header,
        },
    },
};

/// For one task or one person.
const MAX_OPEN_REQUESTS: usize = 512;
/// At a gateway. A call ends sooner with its client or its token.
const LONGEST_CALL: Duration = Duration::from_secs(60 * 60);
const MAX_QUEUED_MESSAGES: usize = 64;
const MAX_SESSION_BYTES: usize = 64;
/// Starts the ID of a session whose client shows forms. A client that claims so falsely only misleads itself.
const ELICITS: &str = "forms-";
/// Proxies close a stream that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const EVENT_STREAM: &str = "text/event-stream";

/// Serves tools over MCP at `/_mcp`, for a sidecar's egress or a gateway.
///
/// Its tools are the capabilities of other agents that the requester may call. [`Ai::routes`] has one that
/// also serves the tools of configured servers.
pub struct McpRoute(Arc<Endpoint>);

impl McpRoute {
    pub(crate) fn of_egress(ai: &Ai) -> Self {
        Self(Endpoint::new(Fleet::new(ServerTools::all(ai), ai.tools.clone()), MAX_OPEN_REQUESTS))
    }

    async fn post(
        &self,
        requester: Requester,
        server: Option<Arc<ServerTools>>,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Response<Body> {
        let id = text(headers, SESSION_HEADER).filter(|id| id.len() <= MAX_SESSION_BYTES).unwrap_or_default();
        let session = Session { id, can_elicit: id.starts_with(ELICITS) };
        let request =
            match Incoming::parse(body, &session).map(|it| self.0.take_note(&requester, &session, it)) {
                Ok(Some(request)) => request,
                Ok(None) => return with_status(StatusCode::ACCEPTED, Response::default()),
                Err(refusal) => return json(StatusCode::BAD_REQUEST, refusal),
            };
        if let Err(error) = check_headers(headers, &request) {
            return json(StatusCode::BAD_REQUEST, Reply::refusal(Some(&request.id), &error));
        }
        let (client, is_handshake) = (request.client, request.is_handshake());
        let channel =
            (request.may_stream() && takes_events(headers)).then(|| mpsc::channel(MAX_QUEUED_MESSAGES));
        let (outbox, queued) = channel.unzip();
        // A client of 2026-07-28 cancels by closing the stream, which drops the work.
        let session = (!client.is_stateless).then_some(&session);
        let mut answering = Box::pin(self.0.answer(requester, server, session, request, outbox));
        let reply = match queued {
            None => answering.await,
            Some(mut queued) => tokio::select! {
                biased;
                reply = &mut answering => match queued.try_recv() {
                    Ok(first) => return events(first, queued, Box::pin(std::future::ready(reply))),
                    Err(_) => reply,
                },
                Some(first) = queued.recv() => return events(first, queued, answering),
            },
        };
        let status = match reply.error_code.filter(|_| client.is_stateless) {
            Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
            Some(MISSING_CAPABILITY) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
        let mut response = json(status, reply);
        if is_handshake {
            let id = format!("{}{}", if client.can_elicit { ELICITS } else { "" }, Uuid::new_v4().simple());
            response.headers_mut().extend(HeaderValue::try_from(id).map(|id| (SESSION_HEADER, id)));
        }
        response
    }
}

impl Default for McpRoute {
    fn default() -> Self {
        Self(Endpoint::new(
            Fleet::new(Vec::new(), Tools::default().call_timeout(LONGEST_CALL)),
            MAX_OPEN_REQUESTS,
        ))
    }
}

#[async_trait]
impl Route for McpRoute {
    fn name(&self) -> &'static str {
        "_mcp"
    }

    async fn respond(
        &self,
        requester: Requester,
        path: &str,
        request: http::Request<Bytes>,
    ) -> Response<Body> {
        let server = match path.trim_matches('/') {
            "" => None,
            name => match self.0.fleet.server(name) {
                None => return refusal(StatusCode::NOT_FOUND, "no MCP server of that name is configured"),
                found => found.cloned(),
            },
        };
        // No stream outlasts its request, and a session holds nothing that could be deleted.
        if request.method() != Method::POST {
            let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "send each message with POST");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            return response;
        }
        let media_type = text(request.headers(), CONTENT_TYPE).and_then(|value| value.split(';').next());
        if !media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
            return refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json");
        }
        if request.body().len() > MAX_MESSAGE_BYTES {
            return json(StatusCode::PAYLOAD_TOO_LARGE, Reply::too_large());
        }
        self.post(requester, server, request.headers(), request.body()).await
    }
}

impl fmt::Debug for McpRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpRoute").finish_non_exhaustive()
    }
}

/// We decide on the body. What stands before us may have read the headers, so they must say the same.
fn check_headers(headers: &HeaderMap, request: &Request) -> Result<(), RpcError> {
    let Request { method, params, client, .. } = request;
    let check = |name: HeaderName, expected: Option<&str>| {
        let mut values = headers.get_all(&name).iter();
        let agrees = match (expected, values.next(), values.next()) {
            (None, ..) => true,
            (_, None, _) => !client.is_stateless,
            (_, Some(value), None) if name == NAME_HEADER => decode_header(value).as_deref() == expected,
            (Some(expected), Some(value), None) => value == expected,
            (_, _, Some(_)) => false,
        };
        let problem = || format!("the header {name} must be given once, and agree with the body");
        if agrees { Ok(()) } else { Err(RpcError::new(HEADER_MISMATCH, problem())) }
    };
    check(VERSION_HEADER, params.version())?;
    request.check_version(text(headers, VERSION_HEADER))?;
    check(METHOD_HEADER, Some(method))?;
    match method.as_str() {
        "tools/call" => check(NAME_HEADER, params.name.as_deref()),
        "tasks/get" | "tasks/update" | "tasks/cancel" => check(NAME_HEADER, params.task_id.as_deref()),
        _ => Ok(()),
    }
}

fn takes_events(headers: &HeaderMap) -> bool {
    let mut values = headers.get_all(ACCEPT).iter().flat_map(HeaderValue::to_str);
    values.any(|value| value.contains(EVENT_STREAM) || value.contains("*/*"))
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The body drives the work, so a client that goes away ends it.
fn events(
    first: Vec<u8>,
    mut queued: mpsc::Receiver<Vec<u8>>,
    mut answering: Pin<Box<dyn Future<Output = Reply> + Send>>,
) -> Response<Body> {
    let event = |json: Vec<u8>| Bytes::from([b"event: message\ndata: ", &json[..], b"\n\n"].concat());
    let events = async_stream::stream! {
        yield event(first);
        let reply = loop {
            let next = tokio::select! {
                biased;
                Some(message) = queued.recv() => event(message),
                reply = &mut answering => break reply,
                () = tokio::time::sleep(KEEP_ALIVE) => Bytes::from_static(b":\n\n"),
            };
            yield next;
        };
        while let Ok(message) = queued.try_recv() {
            yield event(message);
        }
        yield event(reply.json);
    };
    let mut response =
        Response::new(Body::new(axum::body::Body::from_stream(events.map(Ok::<_, Infallible>))));
    let unbuffered = HeaderName::from_static("x-accel-buffering");
    for (name, value) in [(CONTENT_TYPE, EVENT_STREAM), (CACHE_CONTROL, "no-store"), (unbuffered, "no")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(status: StatusCode, problem: &str) -> Response<Body> {
    json(status, Reply::refusal(None, &RpcError::new(INVALID_REQUEST, problem)))
}

fn json(status: StatusCode, reply: Reply) -> Response<Body> {
    let mut response = with_status(status, Response::new(Body::new(Full::new(Bytes::from(reply.json)))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn with_status(status: StatusCode, mut response: Response<Body>) -> Response<Body> {
    *response.status_mut() = status;
    response
}
