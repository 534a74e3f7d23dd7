//! The calls that a route makes of peers. They take the path of the upstream's own A2A calls.

use std::sync::Arc;

use http::HeaderValue;
use tokio_util::sync::CancellationToken;
use weave_a2a::{Call, Client, Error, Handler, Request, Response, async_trait};
use weave_client::{PeerClients, proxy::OwnHost};
use weave_id::SpiffeId;

use super::{EgressCaller, guard::EgressGuard, token::Grant};

/// For a request whose token has been redeemed.
pub(super) struct RouteCalls {
    pub(super) guard: Arc<EgressGuard>,
    pub(super) grant: Option<Arc<Grant>>,
    pub(super) host: OwnHost,
    pub(super) budgets: Vec<HeaderValue>,
    pub(super) detaches: Vec<HeaderValue>,
}

struct ToPeer {
    guard: Arc<EgressGuard>,
    grant: Option<Arc<Grant>>,
    caller: EgressCaller,
}

impl PeerClients for RouteCalls {
    fn client_of(&self, peer: &SpiffeId, give_up: CancellationToken) -> Client {
        let caller = EgressCaller {
            host: self.host.clone(),
            path: String::new(),
            peer: peer.clone(),
            tokens: Vec::new(),
            budgets: self.budgets.clone(),
            detaches: self.detaches.clone(),
            give_up: Some(give_up),
        };
        Client::new(ToPeer { guard: self.guard.clone(), grant: self.grant.clone(), caller })
    }
}

#[async_trait]
impl Handler<()> for ToPeer {
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        self.guard.forward_under(self.grant.clone(), call.with_caller(self.caller.clone()), request).await
    }
}
