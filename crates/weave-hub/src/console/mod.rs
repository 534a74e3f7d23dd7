//! The operator's web page, and the loopback server behind it.

mod api;
mod assets;
mod guard;
mod inbox;
mod problem;
mod tasks;

use std::{fmt, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::middleware;
use futures::FutureExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio_util::sync::CancellationToken;
use weave_agent::{CallError, Outbound};
use weave_transport::{LocalLimits, LocalListener};

use self::{api::Operator, guard::Admission};
use crate::HubClient;

const LIMITS: LocalLimits =
    LocalLimits { max_connections: 128, connection_lifetime: Some(Duration::from_secs(5 * 60)) };
/// With the wait of a watch, still within the time that a request has.
const HUB_TIMEOUT: Duration = Duration::from_secs(10);
/// A page asks several things at once, which a hub may count as a burst.
const HUB_PATIENCE: Duration = Duration::from_secs(3);

/// A web page that shows and steers a fleet.
///
/// It has no rights of its own: it asks the hub and the agents as its [`Outbound`]'s identity, under their
/// policies. Whoever knows its [`url`](Self::url) can do the same.
pub struct Console {
    listener: LocalListener,
    guard: Arc<Admission>,
    operator: Operator,
}

/// Why a [`Console`] did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConsoleError {
    /// Other machines could reach the address.
    #[error("the console acts as the operator, so it listens only on loopback, and not on {0}")]
    NotLoopback(SocketAddr),
    /// The hub is named by neither a peer's name nor a SPIFFE ID.
    #[error(transparent)]
    Hub(CallError),
    /// The address is taken, or the system failed in another way.
    #[error("the console cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
}

impl Console {
    /// Listens on a loopback `address`, with a new token. `hub` is a peer's name or a SPIFFE ID, and need not be
    /// up yet. To answer approvals and show tasks, `outbound` must be able to find the agents.
    pub async fn bind(address: SocketAddr, outbound: Outbound, hub: &str) -> Result<Self, ConsoleError> {
        if !address.ip().is_loopback() {
            return Err(ConsoleError::NotLoopback(address));
        }
        let hub = HubClient::new(&outbound, hub).map_err(ConsoleError::Hub)?;
        let hub = hub.with_timeout(HUB_TIMEOUT).with_patience(HUB_PATIENCE);
        let failed = |error| ConsoleError::Listen(address, error);
        let listener = LocalListener::bind(address).await.map_err(failed)?;
        let guard = Admission::new(listener.local_addr().unwrap_or(address)).map_err(failed)?;
        Ok(Self { listener, guard: Arc::new(guard), operator: Operator { outbound, hub } })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.guard.address()
    }

    /// What to open in a browser. It holds the token, so show it to the operator and keep it out of logs.
    pub fn url(&self) -> String {
        self.guard.url()
    }

    /// Serves until `stop` is ready, then gives open requests two seconds.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let drain = CancellationToken::new();
        let routes = api::routes(self.operator, drain.clone())
            .merge(assets::routes())
            .layer(middleware::from_fn_with_state(self.guard, guard::admit));
        let routes = TowerToHyperService::new(routes);
        let server = self.listener.serve(LIMITS, move |request| {
            routes.call(request).map(|answer| answer.unwrap_or_else(|never| match never {}))
        });
        stop.await;
        drain.cancel();
        server.stop().await;
    }
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console").field("address", &self.local_addr()).finish_non_exhaustive()
    }
}
