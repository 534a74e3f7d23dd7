//! Where a listener's callers come from.

use std::{
    fmt,
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::DuplexStream,
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::sleep,
};
use tokio_rustls::StartHandshake;
use tokio_util::sync::CancellationToken;

use super::handshake::{PendingHandshakes, Ticket};
use crate::socket::{BACKLOG, Stream};

const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(50);

/// Someone who has proved nothing yet.
pub(super) enum Caller {
    Remote(TcpStream, SocketAddr),
    /// From a shared port, which has read the start of its handshake.
    Routed(Box<StartHandshake<Stream>>, SocketAddr),
    Local(DuplexStream),
}

pub(super) enum Source {
    Socket(TcpListener),
    Queue {
        callers: mpsc::Receiver<Caller>,
        /// Keeps open the shared port that feeds the queue.
        _port: Option<Arc<HeldOpen>>,
    },
}

pub(super) struct Acceptor {
    /// Shared so that `close` need not wait for the accept loop to wake.
    source: Mutex<Option<Source>>,
    handshakes: Arc<PendingHandshakes>,
    pub(super) closed: CancellationToken,
}

/// Closes an acceptor when dropped.
pub(super) struct HeldOpen(pub(super) Arc<Acceptor>);

/// A caller's address, for the log.
#[derive(Clone, Copy)]
pub(super) struct Origin(Option<SocketAddr>);

impl Caller {
    pub(super) fn origin(&self) -> Origin {
        match self {
            Self::Remote(_, address) | Self::Routed(_, address) => Origin(Some(*address)),
            Self::Local(_) => Origin(None),
        }
    }
}

impl Source {
    pub(super) fn queue(port: Option<Arc<HeldOpen>>) -> (mpsc::Sender<Caller>, Self) {
        let (queue, callers) = mpsc::channel(BACKLOG as usize);
        (queue, Self::Queue { callers, _port: port })
    }

    fn poll_caller(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Caller>> {
        match self {
            Self::Socket(socket) => {
                socket.poll_accept(cx).map_ok(|(socket, from)| Caller::Remote(socket, from))
            }
            Self::Queue { callers, .. } => match callers.poll_recv(cx) {
                Poll::Ready(Some(caller)) => Poll::Ready(Ok(caller)),
                _ => Poll::Pending,
            },
        }
    }
}

impl Acceptor {
    pub(super) fn new(source: Source, max_pending_handshakes: usize) -> Self {
        Self {
            source: Mutex::new(Some(source)),
            handshakes: PendingHandshakes::new(max_pending_handshakes),
            closed: CancellationToken::new(),
        }
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
        self.source.lock().take();
    }

    /// The next caller, with its place among the pending handshakes. `None` once the acceptor is closed.
    pub(super) async fn next(&self) -> Option<(Caller, Ticket)> {
        // Lets handshakes advance, so that a burst of honest callers does not evict itself.
        tokio::task::yield_now().await;
        loop {
            let accept = poll_fn(|cx| {
                self.source.lock().as_mut().map_or(Poll::Pending, |source| source.poll_caller(cx))
            });
            match self.closed.run_until_cancelled(accept).await? {
                Ok(caller) => return Some((caller, self.handshakes.admit())),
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

impl Drop for HeldOpen {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str(crate::address::THIS_PROCESS),
        }
    }
}
