//! One request on one connection, and whether the peer can have acted on it.

use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use http::{
    HeaderName, HeaderValue, Method, Request, Response, Uri, Version, header,
    uri::{PathAndQuery, Scheme},
};
use http_body_util::Full;
use hyper::client::conn::http1;
use tokio::time::timeout;

use super::{
    ResponseBody, TransportError,
    connection::{Sender, Slot},
};

/// How long an HTTP/1.1 connection may take to finish with its previous request.
const TURNAROUND: Duration = Duration::from_secs(1);

/// Framing and routing are ours to state, and HTTP/2 forbids most of these.
static CONNECTION_HEADERS: [HeaderName; 7] = [
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::HOST,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

pub(super) enum Failure {
    /// The peer provably did not act on the request, and another connection may take it.
    Unprocessed(String),
    Final(TransportError),
}

pub(super) fn normalize(request: &mut Request<Bytes>) {
    let length = request.body().len();
    let states_length = length > 0 || matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH);
    let headers = request.headers_mut();
    for name in &CONNECTION_HEADERS {
        headers.remove(name);
    }
    if headers.get_all(header::TE).iter().any(|value| value != "trailers") {
        headers.remove(header::TE);
    }
    if states_length {
        headers.insert(header::CONTENT_LENGTH, length.into());
    }
}

pub(super) async fn exchange(
    mut slot: Slot,
    request: &Request<Bytes>,
) -> Result<Response<ResponseBody>, Failure> {
    let connection = slot.connection.clone();
    let outcome = match (connection.trust.check(), slot.sender.take()) {
        (Err(lapse), _) => Err(unprocessed(lapse)),
        (_, None) => Err(unprocessed("the connection is closed")),
        (_, Some(Sender::Http1(sender))) => over_http1(sender, slot, request).await,
        (_, Some(Sender::Http2(sender))) => over_http2(sender, slot, request).await,
    };
    outcome.map_err(|failure| match failure {
        Failure::Unprocessed(_) => {
            connection.retire();
            connection.refusal().map_or(failure, Failure::Final)
        }
        Failure::Final(_) => failure,
    })
}

async fn over_http2(
    mut sender: h2::client::SendRequest<Bytes>,
    slot: Slot,
    request: &Request<Bytes>,
) -> Result<Response<ResponseBody>, Failure> {
    let uri = Uri::builder()
        .scheme(Scheme::HTTPS)
        .authority(slot.connection.endpoint.address.authority().clone())
        .path_and_query(path(request))
        .build()
        .map_err(unprocessed)?;
    let body = request.body();
    let (response, mut upload) =
        sender.send_request(copy(request, uri, Version::HTTP_2, ()), body.is_empty()).map_err(unprocessed)?;
    if !body.is_empty() {
        // If the stream has already ended, the response says how.
        let _ = upload.send_data(body.clone(), true);
    }
    match response.await {
        Ok(response) => Ok(response.map(|stream| ResponseBody::http2(stream, slot))),
        // A stream fails with the peer's GOAWAY only if it lies past the last one that the peer took.
        Err(error)
            if error.is_remote()
                && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) =>
        {
            Err(unprocessed(error))
        }
        Err(error) => Err(Failure::Final(slot.connection.explain(error))),
    }
}

async fn over_http1(
    mut sender: http1::SendRequest<Full<Bytes>>,
    slot: Slot,
    request: &Request<Bytes>,
) -> Result<Response<ResponseBody>, Failure> {
    let authority = slot.connection.endpoint.address.authority();
    let mut request =
        copy(request, path(request).into(), Version::HTTP_11, Full::new(request.body().clone()));
    request
        .headers_mut()
        .insert(header::HOST, HeaderValue::from_str(authority.as_str()).map_err(unprocessed)?);
    timeout(TURNAROUND, sender.ready()).await.map_err(unprocessed)?.map_err(unprocessed)?;
    match sender.try_send_request(request).await {
        Ok(response) => Ok(response.map(|body| ResponseBody::http1(body, sender, slot))),
        Err(error) if error.message().is_some() => Err(unprocessed(error.into_error())),
        Err(error) => Err(Failure::Final(slot.connection.explain(error.into_error()))),
    }
}

fn path(request: &Request<Bytes>) -> PathAndQuery {
    request.uri().path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"))
}

/// The original stays behind for a retry.
fn copy<B>(original: &Request<Bytes>, uri: Uri, version: Version, body: B) -> Request<B> {
    let mut request = Request::new(body);
    *request.method_mut() = original.method().clone();
    *request.uri_mut() = uri;
    *request.version_mut() = version;
    *request.headers_mut() = original.headers().clone();
    request
}

fn unprocessed(reason: impl ToString) -> Failure {
    Failure::Unprocessed(reason.to_string())
}
