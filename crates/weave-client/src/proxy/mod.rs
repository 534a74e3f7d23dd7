//! Lends our identity to plain A2A clients on this machine.

mod admission;
mod card;
mod peer;
mod route;

use std::sync::Arc;

use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use hyper::body::Incoming;
use serde_json::json;
use weave_a2a::{Binding, Body, Call, Client, Error, Handler, Request, Response, Server, async_trait};
use weave_guard::quota;
use weave_transport::{LocalLimits, LocalListener, LocalServer};

pub use self::{
    admission::OwnHost,
    card::{card_at, served_at},
    peer::{no_peer, take_peer},
    route::{Route, Routes, follow_route},
};
use crate::{GET_HEALTH, approvals};

/// The JSON-RPC methods that every Weave agent serves beside A2A's.
pub const OWN_METHODS: &[&str] = &[approvals::LIST, approvals::DECIDE, GET_HEALTH];

const LIMITS: LocalLimits = LocalLimits { max_connections: 512, connection_lifetime: None };
const MAX_BODY_BYTES: usize = 16 << 20;

/// Serves one agent in plain HTTP, on every binding, to whoever reaches a [`LocalListener`].
///
/// Requests from web pages are refused.
#[derive(Debug)]
pub struct Proxy {
    forward: Forward,
    v0_3_card: bool,
    agentvault: bool,
}

#[derive(Debug)]
struct Forward {
    client: Client,
    card_bindings: Vec<Binding>,
}

impl Proxy {
    /// A proxy that passes every request to `client`, usually from [`Outbound::client`](crate::Outbound::client).
    pub fn new(client: Client) -> Self {
        let forward = Forward { client, card_bindings: card::HTTP_BINDINGS.into() };
        Self { forward, v0_3_card: false, agentvault: false }
    }

    /// Lists only these bindings on the card, in this order. Every binding is still served.
    ///
    /// The default is all but gRPC, whose address some clients refuse a whole card for.
    pub fn card_bindings(mut self, bindings: impl IntoIterator<Item = Binding>) -> Self {
        self.forward.card_bindings = bindings.into_iter().collect();
        self
    }

    /// Adds to the card the members that A2A 0.3 clients need.
    pub fn v0_3_card(self, v0_3_card: bool) -> Self {
        Self { v0_3_card, ..self }
    }

    /// Also serves AgentVault's dialect.
    pub fn agentvault(self, agentvault: bool) -> Self {
        Self { agentvault, ..self }
    }

    /// Starts serving.
    pub fn serve(self, listener: LocalListener) -> LocalServer {
        let server = bindings(self.forward).custom_methods(OWN_METHODS);
        serve(listener, server.v0_3_card(self.v0_3_card).agentvault(self.agentvault))
    }
}

/// Answers the requests that do not come from a web page. Only those have an [`OwnHost`].
#[async_trait]
pub trait Respond: Send + Sync + 'static {
    /// Answers one.
    async fn respond(&self, host: OwnHost, request: http::Request<Incoming>) -> http::Response<Body>;
}

/// Serves a proxy of any kind: it refuses requests from web pages, and gives the rest to `responder`.
pub fn serve(listener: LocalListener, responder: impl Respond) -> LocalServer {
    let (port, responder) = (listener.local_addr().map(|address| address.port()), Arc::new(responder));
    listener.serve(LIMITS, move |request| {
        let responder = responder.clone();
        async move {
            match admission::admit(&request, port) {
                Ok(host) => quota::limited(responder.respond(host, request)).await,
                Err(reason) => refusal(StatusCode::FORBIDDEN, "PERMISSION_DENIED", reason),
            }
        }
    })
}

/// The bindings of a proxy, in front of `handler`.
pub fn bindings<C: Send + 'static>(handler: impl Handler<C>) -> Server<C> {
    Server::new(handler).max_body_bytes(MAX_BODY_BYTES)
}

/// The answer to a request that no binding has read yet.
pub fn refusal(status: StatusCode, name: &str, reason: &str) -> http::Response<Body> {
    let error = json!({"error": {"code": status.as_u16(), "status": name, "message": reason}});
    let mut response = http::Response::new(Body::new(error.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

#[async_trait]
impl Respond for Server<OwnHost> {
    async fn respond(&self, host: OwnHost, request: http::Request<Incoming>) -> http::Response<Body> {
        Server::respond(self, host, request).await
    }
}

#[async_trait]
impl Handler<OwnHost> for Forward {
    async fn handle(&self, call: Call<OwnHost>, request: Request) -> Result<Response, Error> {
        let host = call.caller.clone();
        let response = self.client.handle(call.with_caller(()), request).await?;
        Ok(card::served_on(&self.card_bindings, &host, "", response))
    }
}
