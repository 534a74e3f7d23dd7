//! Serves one plaintext connection, in HTTP/1.1 or HTTP/2, until it ends or idles.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use serde_json::json;
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;
use weave_a2a::Body;

use super::{Respond, admission::admit, listener::Stream};

/// How long a connection may go without a request, so also how long its headers may take.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HEADER_BYTES: u32 = 64 << 10;
const MAX_STREAMS: u32 = 128;

/// What a listener's connections share.
pub(super) struct Door {
    pub(super) responder: Box<dyn Respond>,
    pub(super) port: Option<u16>,
    /// Tells connections to finish their requests and take no more.
    pub(super) drain: CancellationToken,
}

impl Door {
    pub(super) async fn serve(self: Arc<Self>, stream: Stream) {
        let (requests, mut open_requests) = watch::channel(0);
        let service = service_fn(|request| {
            let (door, open) = (self.clone(), OpenRequest::new(requests.clone()));
            async move { Ok::<_, Infallible>(door.respond(request).await.map(|body| open.until_end_of(body))) }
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
            () = self.drain.cancelled() => {}
            () = idle(&mut open_requests) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            // A client that ignores the GOAWAY does not keep its place.
            () = idle(&mut open_requests) => {}
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<Body> {
        match admit(&request, self.port) {
            Ok(host) => crate::audit::quota::limited(self.responder.respond(host, request)).await,
            Err(reason) => refusal(StatusCode::FORBIDDEN, "PERMISSION_DENIED", reason),
        }
    }
}

/// For a request that no binding has read yet.
pub(crate) fn refusal(status: StatusCode, name: &str, reason: &str) -> Response<Body> {
    let error = json!({"error": {"code": status.as_u16(), "status": name, "message": reason}});
    let mut response = Response::new(Body::new(error.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

async fn idle(open_requests: &mut watch::Receiver<usize>) {
    while open_requests.wait_for(|&open| open == 0).await.is_ok()
        && timeout(IDLE_TIMEOUT, open_requests.changed()).await.is_ok()
    {}
}

/// Keeps a connection from counting as idle.
struct OpenRequest(watch::Sender<usize>);

impl OpenRequest {
    fn new(requests: watch::Sender<usize>) -> Self {
        requests.send_modify(|open| *open += 1);
        Self(requests)
    }

    fn until_end_of(self, body: Body) -> Body {
        // The closure lives exactly as long as the body.
        let carry = move |error| {
            let _open = &self;
            error
        };
        Body::new(body.map_err(carry))
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.send_modify(|open| *open -= 1);
    }
}
