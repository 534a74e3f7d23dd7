//! The operator's web page, and the loopback server behind it.

mod api;
mod assets;
mod guard;
mod inbox;
mod pages;
mod problem;
mod tasks;
mod visitor;

use std::{fmt, io, net::SocketAddr, sync::Arc, time::Duration};

use weave_a2a::Body;
use weave_agent::{CallError, Outbound};
use weave_transport::{LocalLimits, LocalListener};

use self::guard::Admission;
pub use self::{pages::ConsolePages, visitor::Visitor};

const LIMITS: LocalLimits =
    LocalLimits { max_connections: 128, connection_lifetime: Some(Duration::from_secs(5 * 60)) };

/// A web page that shows and steers a fleet.
///
/// It has no rights of its own: it asks the hub and the agents as its [`Outbound`]'s identity, under their
/// policies. Whoever knows its [`url`](Self::url) can do the same.
pub struct Console {
    listener: LocalListener,
    guard: Arc<Admission>,
    operator: Visitor,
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
        let hub = outbound.roster().resolve(hub).map_err(|error| ConsoleError::Hub(error.into()))?;
        let failed = |error| ConsoleError::Listen(address, error);
        let listener = LocalListener::bind(address).await.map_err(failed)?;
        let guard = Admission::new(listener.local_addr().unwrap_or(address)).map_err(failed)?;
        Ok(Self { listener, guard: Arc::new(guard), operator: Visitor::new(outbound, None, Some(&hub)) })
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
        let (Self { listener, guard, operator }, pages) = (self, ConsolePages::new());
        let served = pages.clone();
        let server = listener.serve(LIMITS, move |request| {
            let (refusal, pages, operator) = (guard.refusal(&request), served.clone(), operator.clone());
            async move {
                let mut response = match refusal {
                    Some(refusal) => refusal.map(Body::new),
                    None => pages.respond(Some(operator), request).await,
                };
                ConsolePages::protect(response.headers_mut());
                response
            }
        });
        stop.await;
        pages.begin_drain();
        server.stop().await;
    }
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console").field("address", &self.local_addr()).finish_non_exhaustive()
    }
}
