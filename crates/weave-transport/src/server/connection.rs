//! Serves one verified connection until it ends, idles or loses its trust.

use std::{
    error::Error,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_rustls::server::TlsStream;
use weave_identity::VerifiedPeer;

use super::Shared;
use crate::{socket::Stream, tls, trust::Trust};

/// What one HTTP/2 stream may queue for a caller that does not read. hyper's default is 400 KiB.
const MAX_UNSENT_BYTES: usize = 32 << 10;

pub(super) async fn serve<H, Fut, B>(server: &Shared, stream: TlsStream<Stream>, trust: Trust, handler: H)
where
    H: Fn(VerifiedPeer, Request<Incoming>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<Box<dyn Error + Send + Sync>>,
{
    let session =
        Arc::new(Session { trust, activity: Mutex::new(Activity { open: 0, since: Instant::now() }) });
    let caller = session.clone();
    let service = service_fn(move |request| {
        let response = caller.trust.check().map(|_| handler(caller.trust.peer().clone(), request));
        let open = OpenRequest::new(caller.clone());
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
    activity: Mutex<Activity>,
}

struct Activity {
    open: usize,
    since: Instant,
}

impl Session {
    /// Returning drops the connection, which closes the socket and ends every stream on it.
    async fn supervise<C>(&self, server: &Shared, connection: C, go_away: fn(Pin<&mut C>))
    where
        C: Future<Output = hyper::Result<()>>,
    {
        // Tokens of our own, since polling the shared ones would make all connections contend for a lock.
        let (drain, cut) = (server.entrance.closed.child_token(), server.cut.child_token());
        let settings = &server.settings;
        let serve = async {
            let mut connection = pin!(connection);
            tokio::select! {
                biased;
                () = drain.cancelled() => {}
                () = self.trust.expiring() => {}
                () = self.idle_for(settings.idle_timeout) => {}
                outcome = &mut connection => return outcome,
            }
            go_away(connection.as_mut());
            tokio::select! {
                biased;
                outcome = connection => outcome,
                // A caller that ignores the GOAWAY does not keep its place.
                () = self.idle_for(settings.idle_timeout + settings.header_read_timeout) => Ok(()),
            }
        };
        let peer = self.trust.peer().id();
        tokio::select! {
            biased;
            () = cut.cancelled() => {}
            reason = self.trust.lapsed() => tracing::info!(%peer, %reason, "connection cut"),
            outcome = serve => if let Err(error) = outcome {
                tracing::debug!(%peer, %error, "connection failed");
            },
        }
    }

    async fn idle_for(&self, limit: Duration) {
        loop {
            let idle = match *self.activity.lock() {
                Activity { open: 0, since } => since.elapsed(),
                _ => Duration::ZERO,
            };
            if idle >= limit {
                return;
            }
            sleep(limit - idle).await;
        }
    }
}

/// Keeps a connection from counting as idle.
struct OpenRequest(Arc<Session>);

impl OpenRequest {
    fn new(session: Arc<Session>) -> Self {
        session.activity.lock().open += 1;
        Self(session)
    }

    fn until_end_of<B>(self, body: B) -> impl Body<Data = Bytes, Error = Box<dyn Error + Send + Sync>>
    where
        B: Body<Data = Bytes>,
        B::Error: Into<Box<dyn Error + Send + Sync>>,
    {
        // The closure lives exactly as long as the body, so it carries the guard without a box.
        body.map_err(move |error| {
            let _open = &self;
            error.into()
        })
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        *activity = Activity { open: activity.open - 1, since: Instant::now() };
    }
}
