//! The way out for a sidecar's upstream: a proxy to every peer, which a task's token ties to that task's chain.

mod contexts;
mod guard;
mod interrupted;
mod listing;
mod route_calls;
mod routes;
mod token;

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;
use weave_a2a::{Body, Server, async_trait};
use weave_agent::Bookmarks;
use weave_client::{
    Outbound,
    children::Children,
    proxy::{self, OwnHost, Respond},
};
use weave_guard::Roster;
use weave_id::SpiffeId;
use weave_transport::{LocalListener, LocalServer};

pub(crate) use self::{
    contexts::Contexts,
    interrupted::Interrupted,
    routes::RouteGuard,
    token::{TOKEN_HEADER, TokenLease, Tokens},
};
use self::{guard::EgressGuard, route_calls::RouteCalls};

const BUDGET_HEADER: HeaderName = HeaderName::from_static("x-weave-budget");
const DETACH_HEADER: HeaderName = HeaderName::from_static("x-weave-detach");

pub(crate) struct Egress {
    pub(crate) outbound: Outbound,
    pub(crate) tokens: Tokens,
    pub(crate) children: Children,
    pub(crate) contexts: Contexts,
    pub(crate) bookmarks: Bookmarks,
    pub(crate) require_token: bool,
    pub(crate) v0_3_card: bool,
}

/// Whom a request is for, and what it presents. Nothing but the host has been checked.
#[derive(Clone)]
struct EgressCaller {
    host: OwnHost,
    /// `/NAME`, as the upstream wrote it.
    path: String,
    peer: SpiffeId,
    tokens: Vec<HeaderValue>,
    budgets: Vec<HeaderValue>,
    detaches: Vec<HeaderValue>,
    /// Ends a send's wait for approval.
    give_up: Option<CancellationToken>,
}

struct Router {
    roster: Arc<Roster>,
    bindings: Server<EgressCaller>,
    guard: Arc<EgressGuard>,
    routes: RouteGuard,
}

impl Egress {
    pub(crate) fn serve(self, listener: LocalListener, routes: RouteGuard) -> LocalServer {
        let (roster, v0_3_card) = (self.outbound.roster().clone(), self.v0_3_card);
        let guard = Arc::new(EgressGuard(self));
        let bindings = proxy::bindings(guard.clone()).v0_3_card(v0_3_card);
        proxy::serve(listener, Router { roster, bindings, guard, routes })
    }
}

#[async_trait]
impl Respond for Router {
    async fn respond(&self, host: OwnHost, mut request: http::Request<Incoming>) -> http::Response<Body> {
        if let Some(route) = self.routes.routes.find(request.uri().path()) {
            return match self.routes.requester(route, request.headers()).await {
                Ok((requester, grant)) => {
                    let [budgets, detaches] = [BUDGET_HEADER, DETACH_HEADER].map(|name| all(&request, name));
                    let calls = RouteCalls { guard: self.guard.clone(), grant, host, budgets, detaches };
                    let requester = requester.calling_through(Arc::new(calls));
                    proxy::follow_route(route, &self.bindings, requester, request).await
                }
                Err(refusal) => refusal.to_http_response(),
            };
        }
        let Some((path, peer)) = proxy::take_peer(&self.roster, &mut request) else {
            return proxy::no_peer();
        };
        let [tokens, budgets, detaches] =
            [TOKEN_HEADER, BUDGET_HEADER, DETACH_HEADER].map(|name| all(&request, name));
        let caller = EgressCaller { host, path, peer, tokens, budgets, detaches, give_up: None };
        Box::pin(self.bindings.respond(caller, request)).await
    }
}

fn all(request: &http::Request<Incoming>, name: HeaderName) -> Vec<HeaderValue> {
    request.headers().get_all(name).iter().cloned().collect()
}
