//! Accepts connections, each with a bound on what it may hold and for how long.

use std::{pin::pin, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// Further clients wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// How long a connection may go without a request, so also how long its headers may take.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Frees the place of a client that does not read its answer.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
const LAST_ANSWER_TIME: Duration = Duration::from_secs(60);
const DRAIN_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Serves until `drain` is cancelled and the open requests have had their time.
pub(super) async fn serve(listener: TcpListener, routes: Router, drain: CancellationToken) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = drain.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(serve_one(stream, routes.clone(), drain.clone()))),
                Err(error) => {
                    tracing::warn!(%error, "the console cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(listener);
    timeout(DRAIN_TIME, async { while connections.join_next().await.is_some() {} }).await.ok();
}

async fn serve_one(stream: TcpStream, routes: Router, drain: CancellationToken) {
    stream.set_nodelay(true).ok();
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    tokio::select! {
        _ = &mut connection => return,
        () = drain.cancelled() => {}
        () = sleep(LIFETIME) => {}
    }
    connection.as_mut().graceful_shutdown();
    timeout(LAST_ANSWER_TIME, connection).await.ok();
}
