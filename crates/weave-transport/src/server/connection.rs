//! Serves one verified connection until it ends, idles or loses its trust.

use std::{
    error::Error,
    pin::{Pin, pin},
    sync::Arc,
};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response};
use http_body::Body;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio_rustls::server::TlsStream;
use weave_identity::VerifiedPeer;

use super::Shared;
use crate::{activity::Activity, socket::Stream, tls, trust::Trust};

/// What one HTTP/2 stream may queue for a caller that does not read. hyper's default is 400 KiB.
const MAX_UNSENT_BYTES: usize = 32 << 10;

pub(super) async fn serve<H, Fut, B>(server: &Shared, stream: TlsStream<Stream>, trust: Trust, handler: H)
where
    H: Fn(VerifiedPeer, Request<Incoming>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<Box<dyn Error + Send + Sync>>,
{
    let session = Arc::new(Session { trust, activity: Activity::new() });
    let caller = session.clone();
    let service = service_fn(move |request| {
        let response = caller.trust.check().map(|_| handler(caller.trust.peer().clone(), request));
        let open = caller.activity.open();
        async move {
            let response = response.map_err(|_| h2::Error::from(h2::Reason::REFUSED_STREAM))?.await;
            Ok::<_, h2::Error>(response.map(|body| open.until_end_of(body)))
        }
    });

    let settings = &server.settings;
    if stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2) {
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_concurrent_streams(settings.max_concurrent_streams)
            // A caller may cancel all of its streams at once without being taken for a reset flood.
            .max_pending_accept_reset_streams(settings.max_concurrent_streams as usize)
            .max_header_list_size(settings.max_header_size)
            .max_send_buf_size(MAX_UNSENT_BYTES)
            .keep_alive_interval(settings.keep_alive_interval)
            .keep_alive_timeout(settings.keep_alive_timeout)
            .serve_connection(TokioIo::new(stream), service);
        session.supervise(server, connection, http2::Connection::graceful_shutdown).await;
    } else {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(settings.header_read_timeout)
            .max_header_size(settings.max_header_size as usize)
            .serve_connection(TokioIo::new(stream), service);
        session.supervise(server, connection, http1::Connection::graceful_shutdown).await;
    }
}

struct Session {
    trust: Trust,
    activity: Activity,
}

impl Session {
    /// Returning drops the connection, which closes the socket and ends every stream on it.
    async fn supervise<C>(&self, server: &Shared, connection: C, go_away: fn(Pin<&mut C>))
    where
        C: Future<Output = hyper::Result<()>>,
    {
        let (settings, peer) = (&server.settings, self.trust.peer().id());
        let cut = async {
            tokio::select! {
                () = server.cut.cancelled() => {}
                reason = self.trust.lapsed() => tracing::info!(%peer, %reason, "connection cut"),
            }
        };
        let drain = async {
            tokio::select! {
                () = server.acceptor.closed.cancelled() => {}
                () = self.trust.expiring() => {}
                () = self.activity.idle_for(settings.idle_timeout) => {}
            }
        };
        let serve = async {
            let mut connection = pin!(connection);
            tokio::select! {
                biased;
                () = polled_when_woken(drain) => {}
                outcome = &mut connection => return outcome,
            }
            go_away(connection.as_mut());
            tokio::select! {
                biased;
                outcome = connection => outcome,
                // A caller that ignores the GOAWAY does not keep its place.
                () = self.activity.idle_for(settings.idle_timeout + settings.header_read_timeout) => Ok(()),
            }
        };
        tokio::select! {
            biased;
            () = polled_when_woken(cut) => {}
            outcome = serve => if let Err(error) = outcome {
                tracing::debug!(%peer, %error, "connection failed");
            },
        }
    }
}

/// Gives `rare` a waker of its own, so that a request's wake does not poll its timers and locks too.
async fn polled_when_woken(rare: impl Future<Output = ()>) {
    FuturesUnordered::from_iter([rare]).next().await;
}
