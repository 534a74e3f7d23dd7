//! Serves HTTP/1.1 and HTTP/2 to clients that have no SPIFFE identity.

use std::{convert::Infallible, error::Error, io, pin::pin, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::activity::Activity;

/// How long a connection may go without a request, so also how long its headers may take.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HEADER_BYTES: u32 = 64 << 10;
const MAX_STREAMS: u32 = 128;
const LAST_ANSWER_TIME: Duration = Duration::from_secs(60);
const DRAIN_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// What the clients of a [`LocalListener`](crate::LocalListener) or a [`WebListener`](crate::WebListener) may hold.
#[derive(Debug, Clone, Copy)]
pub struct LocalLimits {
    /// Further clients wait in the listener's backlog.
    pub max_connections: usize,
    /// After this long a connection takes no more requests, and a minute later it is closed. That frees the place
    /// of a client that does not read its answer.
    pub connection_lifetime: Option<Duration>,
}

/// One of those listeners that is serving. Dropping it stops it at once; [`stop`](Self::stop) drains first.
#[derive(Debug)]
#[must_use = "dropping a local server stops it"]
pub struct LocalServer {
    drain: CancellationToken,
    serving: AbortOnDropHandle<()>,
}

pub(crate) trait Accept: Send + Sync + 'static {
    type Connection: Send;

    fn accept(&self) -> impl Future<Output = io::Result<Self::Connection>> + Send;
}

impl LocalServer {
    /// Runs `serve` on each connection, with the signal to drain.
    pub(crate) fn start<L: Accept, F: Future<Output = ()> + Send + 'static>(
        listener: L,
        limits: LocalLimits,
        serve: impl Fn(L::Connection, CancellationToken) -> F + Send + 'static,
    ) -> Self {
        let drain = CancellationToken::new();
        let draining = drain.clone();
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    () = draining.cancelled() => break,
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < limits.max_connections => match accepted {
                        Ok(connection) => drop(connections.spawn(serve(connection, draining.clone()))),
                        Err(error) => {
                            tracing::warn!(%error, "cannot accept a connection");
                            sleep(ACCEPT_PAUSE).await;
                        }
                    },
                }
            }
            drop(listener);
            // A stream may never end.
            timeout(DRAIN_TIME, async { while connections.join_next().await.is_some() {} }).await.ok();
        });
        Self { drain, serving: AbortOnDropHandle::new(serving) }
    }

    /// Takes no more requests, and gives the open ones two seconds to end.
    pub async fn stop(self) {
        self.drain.cancel();
        self.serving.await.ok();
    }
}

pub(crate) async fn serve<F, B>(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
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
