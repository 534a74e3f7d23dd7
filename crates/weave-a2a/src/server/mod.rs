//! HTTP requests in, calls of a [`Handler`] out. Nothing here decides who may do what.

mod agentvault;
mod body;
mod card;
#[cfg(feature = "grpc")]
mod grpc;
mod headers;
mod jsonrpc;
mod queue;
mod rest;

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::Stream;
use http::{
    HeaderValue, Method, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
    request::Parts,
};

use self::queue::{MAX_WAIT, NoTurn, Queue};
use crate::{
    Body, BoxError, CARD_PATH, Call, Error, ErrorKind, Handler, Request, Response, sse,
    values::Values,
    wire::{self, EVENT_STREAM},
};

/// A request up to this size is parsed even if it is shed, since it may be a cancel.
const MAX_SHED_BYTES: usize = 4 << 10;

/// Serves a [`Handler`] over HTTP, every binding on one port: the card at [`CARD_PATH`], JSON-RPC 1.0 and
/// 0.3 at `/`, REST beside it, and gRPC by its content type.
pub struct Server<C> {
    handler: Arc<dyn Handler<C>>,
    bodies: body::Bodies,
    queue: Option<Queue>,
    name_of: Option<fn(&C) -> &str>,
    v0_3_card: bool,
    agentvault: bool,
    custom_methods: Vec<&'static str>,
    last_card: parking_lot::Mutex<Option<card::Edition>>,
}

/// A request for a binding to translate. Each reports a bad header or body in its own way.
struct Incoming<C> {
    head: Parts,
    accepted: Result<(Call<C>, Bytes), Error>,
}

impl<C: Send + 'static> Server<C> {
    /// A server that takes bodies of up to 4 MiB that arrive within ten seconds.
    pub fn new(handler: impl Handler<C>) -> Self {
        Self {
            handler: Arc::new(handler),
            bodies: body::Bodies::new(4 << 20, Duration::from_secs(10)),
            queue: None,
            name_of: None,
            v0_3_card: false,
            agentvault: false,
            custom_methods: Vec::new(),
            last_card: Default::default(),
        }
    }

    /// A larger body gets HTTP 413, as does one with more values than an eighth of this. Bodies of over 16 KiB share
    /// 128 MiB, or four times this, until they are at work, and past that get HTTP 503.
    pub fn max_body_bytes(self, max_body_bytes: usize) -> Self {
        Self { bodies: body::Bodies::new(max_body_bytes, self.bodies.timeout), ..self }
    }

    /// Tells callers apart, so that each may take only a quarter of the room for large bodies.
    pub fn caller_names(self, name_of: fn(&C) -> &str) -> Self {
        Self { name_of: Some(name_of), ..self }
    }

    /// Under overload, makes [callers](Self::caller_names) take turns before their bodies are parsed. Turns come more
    /// slowly while `is_behind` says that the handler's own queues are long.
    ///
    /// A request with no turn after two seconds gets HTTP 429. If it is small, the handler gets it as
    /// [shed](Call::is_shed), and gives that refusal.
    pub fn shed_load(self, is_behind: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { queue: Some(Queue::new(is_behind)), ..self }
    }

    /// A slower body gets HTTP 408.
    pub fn body_timeout(mut self, body_timeout: Duration) -> Self {
        self.bodies.timeout = body_timeout;
        self
    }

    /// Adds to the card the members that 0.3 clients need, and that strict 1.0 readers refuse.
    pub fn v0_3_card(self, v0_3_card: bool) -> Self {
        Self { v0_3_card, ..self }
    }

    /// Also serves AgentVault's dialect at `/a2a`, with its card at `/agent-card.json`.
    pub fn agentvault(self, agentvault: bool) -> Self {
        Self { agentvault, ..self }
    }

    /// Also takes these JSON-RPC methods, as [`Request::Custom`]. A2A's own names keep their meaning.
    pub fn custom_methods(mut self, methods: &[&'static str]) -> Self {
        self.custom_methods.extend(methods.iter().filter(|method| !crate::jsonrpc::is_method(method)));
        self
    }

    /// Reads the body of a request that is not A2A, within the same limits. It counts against them until it is dropped.
    pub async fn read_body<B>(&self, sender: &str, body: B) -> Result<Bytes, Error>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        self.bodies.read(Some(sender), body).await.map(body::holding_share)
    }

    /// Answers one HTTP request. `caller` must come from the connection, never from the request.
    pub async fn respond<B>(&self, caller: C, request: http::Request<B>) -> http::Response<Body>
    where
        C: Clone,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (head, body) = request.into_parts();
        let name = self.name_of.map(|name_of| name_of(&caller));
        let (mut body, mut turn, mut is_shed) = (self.bodies.read(name, body).await, None, false);
        if let (Some(queue), Ok(size)) = (&self.queue, body.as_ref().map(|(body, _)| body.len())) {
            // A large body has its share of another budget.
            match queue.turn(name.unwrap_or_default(), size.min(body::SMALL_BYTES)).await {
                Ok(taken) => turn = Some((queue, taken)),
                Err(no_turn) => {
                    is_shed = true;
                    if size > MAX_SHED_BYTES {
                        body = Err(Error::overloaded());
                    }
                    if no_turn == NoTurn::Full {
                        Box::pin(tokio::time::sleep(MAX_WAIT)).await;
                    }
                }
            }
        }
        let mut share = None;
        let accepted = body.and_then(|(body, taken)| {
            self.bodies.check_values(&body, || count_values(&head, &body))?;
            share = taken;
            Ok((Call { is_shed, ..headers::call(caller, &head.headers)? }, body))
        });
        let extensions = accepted.as_ref().map(|(call, _)| call.extensions.clone()).unwrap_or_default();
        let mut answering = pin!(self.route(Incoming { head, accepted }));
        let holding = async move {
            let _share = share;
            if let Some((queue, turn)) = turn {
                Box::pin(queue.hold(turn)).await;
            }
        };
        let answered = tokio::select! {
            biased;
            response = &mut answering => Some(response),
            () = holding => None,
        };
        let mut response = match answered {
            Some(response) => response,
            None => answering.await,
        };
        extensions.write_answer(response.headers_mut());
        response
    }

    async fn route(&self, incoming: Incoming<C>) -> http::Response<Body>
    where
        C: Clone,
    {
        #[cfg(feature = "grpc")]
        if grpc::is_grpc(&incoming.head) {
            return Box::pin(grpc::respond(self, incoming)).await;
        }
        match (&incoming.head.method, incoming.head.uri.path()) {
            (&Method::POST, "/") => jsonrpc::respond(self, incoming).await,
            // x-ironbook's clients look for the card at the second path.
            (&Method::GET | &Method::HEAD, CARD_PATH | "/agent-card") => {
                Box::pin(card::respond(self, incoming)).await
            }
            (&Method::GET, "/agent-card.json") if self.agentvault => {
                Box::pin(agentvault::card(self, incoming)).await
            }
            (&Method::POST, "/a2a" | "/a2a/") if self.agentvault => {
                Box::pin(agentvault::respond(self, incoming)).await
            }
            _ => Box::pin(rest::respond(self, incoming)).await,
        }
    }

    /// The one way from any binding to the handler.
    async fn dispatch(&self, call: Call<C>, request: Request) -> Result<Response, Error> {
        request.validate()?;
        let operation = request.operation();
        self.handler.handle(call, request).await.inspect_err(|error| {
            if error.kind() == ErrorKind::Internal {
                tracing::error!(operation, error = error as &dyn std::error::Error, "request failed");
            }
        })
    }
}

impl<C> std::fmt::Debug for Server<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

#[cfg_attr(not(feature = "grpc"), expect(unused_variables, reason = "only gRPC is not JSON"))]
fn count_values(head: &Parts, body: &[u8]) -> Values {
    #[cfg(feature = "grpc")]
    if grpc::is_grpc(head) {
        return crate::grpc::values::count_values(head.uri.path(), body);
    }
    Values::of_json(body)
}

fn typed(status: StatusCode, media_type: &'static str, body: Body) -> http::Response<Body> {
    let mut response = http::Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn refused(
    status: StatusCode,
    media_type: &'static str,
    body: Vec<u8>,
    error: &Error,
) -> http::Response<Body> {
    let mut response = typed(status, media_type, wire::whole(body));
    error.write_retry_after(response.headers_mut());
    response
}

fn event_stream(frames: impl Stream<Item = Bytes> + Send + Unpin + 'static) -> http::Response<Body> {
    let mut response = typed(StatusCode::OK, EVENT_STREAM, sse::write(frames));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
