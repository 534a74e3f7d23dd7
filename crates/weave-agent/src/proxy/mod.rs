//! Lends our identity to plain A2A clients on this machine.

mod admission;
mod card;
mod connection;
mod listener;

use hyper::body::Incoming;
use weave_a2a::{Body, Call, Client, Error, Handler, Request, Response, Server, async_trait};

pub use self::listener::{LocalListener, RunningProxy};
pub(crate) use self::{admission::OwnHost, card::served_at, connection::refusal};
use crate::OWN_METHODS;

const MAX_BODY_BYTES: usize = 16 << 20;

/// Serves one agent in plain HTTP, on every binding, to whoever reaches a [`LocalListener`].
///
/// Requests from web pages are refused.
#[derive(Debug)]
pub struct Proxy(Server<OwnHost>);

/// Answers the requests that were admitted. Only those have an [`OwnHost`].
#[async_trait]
pub(crate) trait Respond: Send + Sync + 'static {
    async fn respond(&self, host: OwnHost, request: http::Request<Incoming>) -> http::Response<Body>;
}

struct Forward(Client);

impl Proxy {
    /// A proxy that passes every request to `client`, usually from [`Outbound::client`](crate::Outbound::client).
    pub fn new(client: Client) -> Self {
        Self(bindings(Forward(client)).custom_methods(OWN_METHODS))
    }

    /// Adds to the card the members that A2A 0.3 clients need.
    pub fn v0_3_card(self, v0_3_card: bool) -> Self {
        Self(self.0.v0_3_card(v0_3_card))
    }

    /// Also serves AgentVault's dialect.
    pub fn agentvault(self, agentvault: bool) -> Self {
        Self(self.0.agentvault(agentvault))
    }

    /// Starts serving.
    pub fn serve(self, listener: LocalListener) -> RunningProxy {
        listener.serve(self)
    }
}

pub(crate) fn bindings<C: Send + 'static>(handler: impl Handler<C>) -> Server<C> {
    Server::new(handler).max_body_bytes(MAX_BODY_BYTES)
}

#[async_trait]
impl Respond for Proxy {
    async fn respond(&self, host: OwnHost, request: http::Request<Incoming>) -> http::Response<Body> {
        self.0.respond(host, request).await
    }
}

#[async_trait]
impl Handler<OwnHost> for Forward {
    async fn handle(&self, call: Call<OwnHost>, request: Request) -> Result<Response, Error> {
        let host = call.caller.clone();
        Ok(served_at(&host, "", self.0.handle(call.with_caller(()), request).await?))
    }
}
