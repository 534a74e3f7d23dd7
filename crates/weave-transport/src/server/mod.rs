//! The listening side: the accept loop and the handle that stops it.

mod acceptor;
mod connection;
mod connection_limit;
mod handshake;
mod settings;
mod shared_port;
mod switchboard;

use std::{collections::HashMap, error::Error, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use tokio::{task::JoinHandle, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weave_id::SpiffeId;
use weave_identity::{Identity, VerifiedPeer};

pub(crate) use self::switchboard::Line;
use self::{
    acceptor::{Acceptor, Source},
    connection_limit::ConnectionLimit,
};
pub use self::{settings::ServerSettings, shared_port::SharedPort, switchboard::Switchboard};
use crate::{HandshakeWatcher, socket};

/// Admits only callers with a trusted SVID, from a socket of its own, a [`SharedPort`] or a [`Switchboard`].
pub struct Listener {
    source: Source,
    local_addr: SocketAddr,
    identity: Identity,
    settings: ServerSettings,
    watcher: Option<Arc<dyn HandshakeWatcher>>,
}

/// A running [`Listener`]. Dropping it closes the socket and cuts every connection.
#[must_use = "dropping a Server stops it"]
pub struct Server {
    local_addr: SocketAddr,
    shared: Arc<Shared>,
    accept_loop: JoinHandle<()>,
}

struct Shared {
    acceptor: Acceptor,
    identity: Identity,
    settings: ServerSettings,
    watcher: Option<Arc<dyn HandshakeWatcher>>,
    connections: ConnectionLimit,
    tasks: TaskTracker,
    cut: CancellationToken,
}

impl Listener {
    /// Binds `address`. Callers wait in the kernel's queue until [`serve`](Self::serve).
    pub async fn bind(address: SocketAddr, identity: Identity, settings: ServerSettings) -> io::Result<Self> {
        let socket = socket::listen(address)?;
        let local_addr = socket.local_addr()?;
        Ok(Self { local_addr, source: Source::Socket(socket), identity, settings, watcher: None })
    }

    /// Tells `watcher` how each handshake ends.
    #[must_use]
    pub fn report_handshakes(self, watcher: Arc<dyn HandshakeWatcher>) -> Self {
        Self { watcher: Some(watcher), ..self }
    }

    /// The bound address, with the port that was chosen if 0 was asked for. On a [`Switchboard`] it stays 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Answers requests with `handler` in the background.
    ///
    /// The handler's future and its response body are dropped when their connection is cut, so work
    /// that must finish belongs in a task of its own.
    pub fn serve<H, Fut, B>(self, handler: H) -> Server
    where
        H: Fn(VerifiedPeer, Request<Incoming>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<Box<dyn Error + Send + Sync>>,
    {
        let shared = Arc::new(Shared {
            acceptor: Acceptor::new(self.source, self.settings.max_pending_handshakes),
            identity: self.identity,
            connections: ConnectionLimit::new(self.settings.max_connections),
            settings: self.settings,
            watcher: self.watcher,
            tasks: TaskTracker::new(),
            cut: CancellationToken::new(),
        });
        let server = shared.clone();
        let accept_loop = shared.tasks.spawn(async move {
            while let Some((caller, ticket)) = server.acceptor.next().await {
                let (tasks, server, handler) = (&server.tasks, server.clone(), handler.clone());
                tasks.spawn(async move {
                    let handshake = Box::pin(handshake::accept(&server, caller, ticket));
                    let Some((stream, trust)) =
                        server.acceptor.closed.run_until_cancelled(handshake).await.flatten()
                    else {
                        return;
                    };
                    let Some(_place) = server.connections.take(trust.peer().id()) else { return };
                    connection::serve(&server, stream, trust, handler).await;
                });
            }
        });
        Server { local_addr: self.local_addr, shared, accept_loop }
    }
}

impl Server {
    /// The bound address.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Whether new connections are being accepted.
    pub fn is_running(&self) -> bool {
        !self.shared.acceptor.closed.is_cancelled() && !self.accept_loop.is_finished()
    }

    /// How many verified connections each caller has open.
    pub fn connections(&self) -> HashMap<SpiffeId, usize> {
        self.shared.connections.by_peer()
    }

    /// Closes the socket and tells callers to send no more requests. Open requests run on.
    pub fn stop_accepting(&self) {
        self.shared.acceptor.close();
    }

    /// Stops accepting, gives open requests `grace` to finish, and cuts the rest.
    pub async fn shutdown(self, grace: Duration) {
        self.stop_accepting();
        let tasks = &self.shared.tasks;
        tasks.close();
        if timeout(grace, tasks.wait()).await.is_err() {
            self.shared.cut.cancel();
            tasks.wait().await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.cut.cancel();
        self.stop_accepting();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listener").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}
