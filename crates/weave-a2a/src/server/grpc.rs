use std::convert::Infallible;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode, request::Parts};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::Code;

use super::{Incoming, Server, headers, typed};
use crate::{
    Body, Error, ErrorKind, Request, Response, WEAVE_EXTENSION,
    grpc::{self, MEDIA_TYPE, SERVICE, codec, frame, sequence, status},
    wire,
};

pub(super) fn is_grpc(head: &Parts) -> bool {
    head.method == Method::POST && grpc::has_media_type(&head.headers)
}

pub(super) async fn respond<C: Send + 'static>(
    server: &Server<C>,
    Incoming { head, accepted }: Incoming<C>,
) -> http::Response<Body> {
    let outcome = async {
        let (call, body) = accepted?;
        if frame::is_compressed(&body) {
            return Ok(no_compression());
        }
        let request = read(&head, body)?;
        let has_our_keys = call.idempotency_key.is_some() || call.last_event_id.is_some();
        let is_numbered = request.is_streaming() && call.extensions.activate(WEAVE_EXTENSION) || has_our_keys;
        Ok(match server.dispatch(call, request).await? {
            Response::Stream(events) => answer(events.map(move |event| {
                codec::write_update(if is_numbered { sequence::attach(event?) } else { event?.update })
            })),
            unary => answer(stream::iter([Ok(codec::write_response(unary)?)])),
        })
    };
    outcome.await.unwrap_or_else(|error| refusal(status::write(Err(error))))
}

fn read(head: &Parts, body: Bytes) -> Result<Request, Error> {
    let Some(operation) = head.uri.path().strip_prefix(SERVICE) else {
        return Err(Error::new(ErrorKind::MethodNotFound, "the only service is lf.a2a.v1.A2AService"));
    };
    let version = headers::version(head)?;
    if version != "1.0" {
        let message =
            format!("A2A version {version} is not offered on gRPC; send the metadata a2a-version: 1.0");
        return Err(Error::new(ErrorKind::VersionNotSupported, message));
    }
    let message = frame::only(body)
        .ok_or_else(|| Error::new(ErrorKind::InvalidRequest, "the body is not exactly one gRPC message"))?;
    codec::read_request(operation, message)
}

/// Messages up to the first error, then the status.
fn answer(
    mut messages: impl Stream<Item = Result<Bytes, Error>> + Send + Unpin + 'static,
) -> http::Response<Body> {
    let frames = async_stream::stream! {
        let outcome = loop {
            match messages.next().await {
                Some(Ok(message)) => yield Frame::data(message),
                Some(Err(error)) => break Err(error),
                None => break Ok(()),
            }
        };
        yield Frame::trailers(status::write(outcome));
    };
    typed(StatusCode::OK, MEDIA_TYPE, Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))))
}

/// With no message to send, the status goes in the headers.
fn refusal(status: HeaderMap) -> http::Response<Body> {
    let mut response = typed(StatusCode::OK, MEDIA_TYPE, wire::whole(Bytes::new()));
    response.headers_mut().extend(status);
    response
}

/// gRPC prescribes this code and this header for an encoding that the server lacks.
fn no_compression() -> http::Response<Body> {
    let error = Error::new(ErrorKind::InvalidRequest, "compressed messages are not accepted");
    let mut status = status::write_as(Code::Unimplemented, &error);
    status.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    refusal(status)
}
