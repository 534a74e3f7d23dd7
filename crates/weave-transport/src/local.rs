//! Plain HTTP/1.1 and HTTP/2 for programs on this machine.

use std::{convert::Infallible, error::Error, io, net::SocketAddr, pin::pin, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::{either::Either, sync::CancellationToken, task::AbortOnDropHandle};

use crate::activity::Activity;

/// How long a connection may go without a request, so also how long its headers may take.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HEADER_BYTES: u32 = 64 << 10;
const MAX_STREAMS: u32 = 128;
const LAST_ANSWER_TIME: Duration = Duration::from_secs(60);
const DRAIN_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// A socket that no other machine can reach: on loopback, or made from a Unix socket.
#[derive(Debug)]
pub struct LocalListener(Socket);

#[derive(Debug)]
enum Socket {
    Loopback(TcpListener, SocketAddr),
    Unix(UnixListener),
}

/// What the clients of a [`LocalListener`] may hold.
#[derive(Debug, Clone, Copy)]
pub struct LocalLimits {
    /// Further clients wait in the listener's backlog.
    pub max_connections: usize,
    /// After this long a connection takes no more requests, and a minute later it is closed. That frees the place
    /// of a client that does not read its answer.
    pub connection_lifetime: Option<Duration>,
}

/// A [`LocalListener`] that is serving. Dropping it stops it at once; [`stop`](Self::stop) drains first.
#[derive(Debug)]
#[must_use = "dropping a local server stops it"]
pub struct LocalServer {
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

    /// Starts to answer each request with `handler`. A web page can reach loopback too, so the handler must check
    /// `Host` and `Origin`.
    pub fn serve<H, F, B>(self, limits: LocalLimits, handler: H) -> LocalServer
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let drain = CancellationToken::new();
        let draining = drain.clone();
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    () = draining.cancelled() => break,
                    Some(_) = connections.join_next() => {}
                    accepted = self.accept(), if connections.len() < limits.max_connections => match accepted {
                        Ok(stream) => drop(connections.spawn(serve(stream, limits, draining.clone(), handler.clone()))),
                        Err(error) => {
                            tracing::warn!(%error, "cannot accept a connection");
                            sleep(ACCEPT_PAUSE).await;
                        }
                    },
                }
            }
            drop(self);
            // A stream may never end.
            timeout(DRAIN_TIME, async { while connections.join_next().await.is_some() {} }).await.ok();
        });
        LocalServer { drain, serving: AbortOnDropHandle::new(serving) }
    }

    async fn accept(&self) -> io::Result<Either<TcpStream, UnixStream>> {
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

impl LocalServer {
    /// Takes no more requests, and gives the open ones two seconds to end.
    pub async fn stop(self) {
        self.drain.cancel();
        self.serving.await.ok();
    }
}

async fn serve<F, B>(
    stream: Either<TcpStream, UnixStream>,
    limits: LocalLimits,
    drain: CancellationToken,
    handler: impl Fn(Request<Incoming>) -> F,
) where
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let activity = Activity::new();
    let service = service_fn(|request| {
        let (open, response) = (activity.open(), handler(request));
        async move { Ok::<_, Infallible>(response.await.map(|body| open.until_end_of(body))) }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES as usize);
    builder.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);

    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = drain.cancelled() => {}
        () = activity.idle_for(IDLE_TIMEOUT) => {}
        () = sleep(limits.connection_lifetime.unwrap_or(Duration::MAX)) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        // A client that ignores the GOAWAY does not keep its place.
        () = activity.idle_for(2 * IDLE_TIMEOUT) => {}
        () = sleep(LAST_ANSWER_TIME), if limits.connection_lifetime.is_some() => {}
    }
}
