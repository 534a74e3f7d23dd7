use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::{either::Either, sync::CancellationToken, task::AbortOnDropHandle};

use super::{Respond, connection::Door};

/// Further clients wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 512;
const DRAIN_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub(super) type Stream = Either<TcpStream, UnixStream>;

/// A socket that no other machine can reach: on loopback, or made from a Unix socket.
#[derive(Debug)]
pub struct LocalListener(Socket);

#[derive(Debug)]
enum Socket {
    Loopback(TcpListener, SocketAddr),
    Unix(UnixListener),
}

/// A proxy that is serving. Dropping it stops it at once; [`stop`](Self::stop) drains first.
#[derive(Debug)]
#[must_use = "dropping a running proxy stops it"]
pub struct RunningProxy {
    drain: CancellationToken,
    serving: AbortOnDropHandle<()>,
}

impl LocalListener {
    /// Listens on `address`. Any but a loopback address is an error.
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        if !address.ip().is_loopback() {
            let problem = "whoever reaches it borrows our identity, so it must be a loopback address";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let listener = TcpListener::bind(address).await?;
        let bound = listener.local_addr()?;
        Ok(Self(Socket::Loopback(listener, bound)))
    }

    /// Where it listens, unless it is a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        match self.0 {
            Socket::Loopback(_, address) => Some(address),
            Socket::Unix(_) => None,
        }
    }

    pub(crate) fn serve(self, responder: impl Respond) -> RunningProxy {
        let (port, drain) = (self.local_addr().map(|address| address.port()), CancellationToken::new());
        let door = Arc::new(Door { responder: Box::new(responder), port, drain: drain.clone() });
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            door.drain.run_until_cancelled(self.accept_all(&door, &mut connections)).await;
            // A stream may never end. Its task goes on at the agent.
            timeout(DRAIN_TIME, async { while connections.join_next().await.is_some() {} }).await.ok();
        });
        RunningProxy { drain, serving: AbortOnDropHandle::new(serving) }
    }

    async fn accept_all(self, door: &Arc<Door>, connections: &mut JoinSet<()>) {
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = self.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok(stream) => drop(connections.spawn(door.clone().serve(stream))),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }

    async fn accept(&self) -> io::Result<Stream> {
        match &self.0 {
            Socket::Loopback(listener, _) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Either::Left(stream))
            }
            Socket::Unix(listener) => Ok(Either::Right(listener.accept().await?.0)),
        }
    }
}

/// The socket file's mode decides who may connect.
impl From<UnixListener> for LocalListener {
    fn from(listener: UnixListener) -> Self {
        Self(Socket::Unix(listener))
    }
}

impl RunningProxy {
    /// Takes no more requests, and gives the open ones two seconds to end.
    pub async fn stop(self) {
        self.drain.cancel();
        self.serving.await.ok();
    }
}
