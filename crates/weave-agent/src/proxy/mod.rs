//! Lends our identity to plain A2A clients on this machine.

mod admission;
mod card;
mod connection;
mod listener;

use hyper::body::Incoming;
use weave_a2a::{Binding, Body, Call, Client, Error, Handler, Request, Response, Server, async_trait};

pub use self::listener::{LocalListener, RunningProxy};
pub(crate) use self::{admission::OwnHost, card::served_at, connection::refusal};
use crate::OWN_METHODS;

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

/// Answers the requests that were admitted. Only those have an [`OwnHost`].
#[async_trait]
pub(crate) trait Respond: Send + Sync + 'static {
    async fn respond(&self, host: OwnHost, request: http::Request<Incoming>) -> http::Response<Body>;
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
    pub fn serve(self, listener: LocalListener) -> RunningProxy {
        let server = bindings(self.forward).custom_methods(OWN_METHODS);
        listener.serve(server.v0_3_card(self.v0_3_card).agentvault(self.agentvault))
    }
}

pub(crate) fn bindings<C: Send + 'static>(handler: impl Handler<C>) -> Server<C> {
    Server::new(handler).max_body_bytes(MAX_BODY_BYTES)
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
