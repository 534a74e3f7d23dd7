//! The listening side: the accept loop and the handle that stops it.

mod connection;
mod handshake;
mod settings;

use std::{error::Error, future::poll_fn, io, net::SocketAddr, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weave_identity::{Identity, VerifiedPeer};

use self::handshake::PendingHandshakes;
pub use self::settings::ServerSettings;

const BACKLOG: u32 = 1024;
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(50);

/// A bound socket that will admit only callers with a trusted SVID.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    local_addr: SocketAddr,
    identity: Identity,
    settings: ServerSettings,
}

/// A running [`Listener`]. Dropping it closes the socket and cuts every connection.
#[must_use = "dropping a Server stops it"]
pub struct Server {
    local_addr: SocketAddr,
    shared: Arc<Shared>,
    accept_loop: JoinHandle<()>,
}

struct Shared {
    /// Shared so that `stop_accepting` can close it without waiting for the accept loop to wake.
    socket: Mutex<Option<TcpListener>>,
    identity: Identity,
    settings: ServerSettings,
    handshakes: Arc<PendingHandshakes>,
    connections: Semaphore,
    tasks: TaskTracker,
    drain: CancellationToken,
    cut: CancellationToken,
}

impl Listener {
    /// Binds `address`. Callers wait in the kernel's queue until [`serve`](Self::serve).
    pub async fn bind(address: SocketAddr, identity: Identity, settings: ServerSettings) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        // On Windows this option would let another process take the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        Ok(Self { local_addr: socket.local_addr()?, socket, identity, settings })
    }

    /// The bound address, with the port that was chosen if 0 was asked for.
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
            socket: Mutex::new(Some(self.socket)),
            identity: self.identity,
            handshakes: PendingHandshakes::new(self.settings.max_pending_handshakes),
            connections: Semaphore::new(self.settings.max_connections),
            settings: self.settings,
            tasks: TaskTracker::new(),
            drain: CancellationToken::new(),
            cut: CancellationToken::new(),
        });
        let server = shared.clone();
        let accept_loop = shared.tasks.spawn(async move {
            while let Some((socket, remote)) = server.next_caller().await {
                let ticket = server.handshakes.admit();
                let (tasks, server, handler) = (&server.tasks, server.clone(), handler.clone());
                tasks.spawn(async move {
                    let handshake = Box::pin(handshake::accept(&server, socket, remote, ticket));
                    let Some((stream, trust)) = server.drain.run_until_cancelled(handshake).await.flatten()
                    else {
                        return;
                    };
                    match server.connections.try_acquire() {
                        Ok(_place) => connection::serve(&server, stream, trust, handler).await,
                        Err(_) => tracing::warn!(%remote, peer = %trust.peer().id(), "too many connections"),
                    }
                });
                // Lets handshakes advance, so that a burst of honest callers does not evict itself.
                tokio::task::yield_now().await;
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
        !self.shared.drain.is_cancelled() && !self.accept_loop.is_finished()
    }

    /// Closes the socket and tells callers to send no more requests. Open requests run on.
    pub fn stop_accepting(&self) {
        self.shared.drain.cancel();
        self.shared.socket.lock().take();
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

impl Shared {
    /// `None` once the server has stopped accepting.
    async fn next_caller(&self) -> Option<(TcpStream, SocketAddr)> {
        loop {
            let accept =
                poll_fn(|cx| self.socket.lock().as_ref().map_or(Poll::Pending, |s| s.poll_accept(cx)));
            match self.drain.run_until_cancelled(accept).await? {
                Ok(caller) => return Some(caller),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    // Most likely descriptors have run out, and stalled handshakes may be holding them.
                    self.handshakes.evict_older_half();
                    sleep(ACCEPT_ERROR_PAUSE).await;
                }
            }
        }
    }
}
