use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use http::header::{CONTENT_TYPE, TE};
use http_body_util::BodyExt;

use super::endpoint::Exchange;
use crate::{
    Body, Error, ErrorKind, Event, Response, WEAVE_EXTENSION,
    grpc::{self, MEDIA_TYPE, SERVICE, codec, frame, sequence, status},
};

pub(super) async fn exchange(exchange: Exchange<'_>) -> Result<Response, Error> {
    let Exchange { endpoint, request, .. } = exchange;
    let is_numbered = endpoint.resumable && request.is_streaming();
    let mut outgoing = http::Request::post(format!("{SERVICE}{}", request.operation()))
        .header(CONTENT_TYPE, MEDIA_TYPE)
        .header(TE, "trailers");
    if is_numbered {
        outgoing = outgoing.header("a2a-extensions", WEAVE_EXTENSION);
    }
    let outgoing = outgoing.body(codec::write_request(request.clone())?).map_err(Error::internal)?;
    let mut messages = open(exchange.send(outgoing).await?, endpoint.link.settings.max_reply_bytes)?;

    if request.is_streaming() {
        let events = messages.map(move |message| {
            let update = codec::read_update(message?)?;
            Ok(if is_numbered { sequence::detach(update) } else { Event::new(None, update) })
        });
        return Ok(Response::Stream(events.boxed()));
    }
    match (messages.try_next().await?, messages.try_next().await?) {
        (Some(message), None) => codec::read_response(request, message),
        _ => Err(Error::invalid_response("the answer is not exactly one gRPC message")),
    }
}

fn open(
    response: http::Response<Body>,
    limit: usize,
) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
    let (head, body) = response.into_parts();
    if let Some(outcome) = status::read(&head.headers) {
        return outcome.map(|()| futures::stream::empty().boxed());
    }
    if !head.status.is_success() || !grpc::has_media_type(&head.headers) {
        let kind = ErrorKind::from_http_status(head.status).unwrap_or(ErrorKind::InvalidAgentResponse);
        return Err(Error::new(kind, format!("the agent answered HTTP {}, and not in gRPC", head.status)));
    }
    Ok(read(body, limit).fuse().boxed())
}

/// Only a status makes an answer whole.
fn read(mut body: Body, limit: usize) -> impl Stream<Item = Result<Bytes, Error>> {
    let broke_off = || Error::new(ErrorKind::ConnectionLost, "the answer broke off");
    async_stream::try_stream! {
        let mut received = BytesMut::new();
        let trailers = loop {
            while let Some(message) = frame::take(&mut received, limit)? {
                yield message;
            }
            let next = body.frame().await.ok_or_else(broke_off)?;
            match next.map_err(|cause| broke_off().with_source(cause))?.into_data() {
                Ok(data) => received.extend_from_slice(&data),
                Err(other) => break other.into_trailers().unwrap_or_default(),
            }
        };
        status::read(&trailers).ok_or_else(|| Error::invalid_response("the answer has no gRPC status"))??;
        if !received.is_empty() {
            Err(Error::invalid_response("the answer ends inside a message"))?;
        }
    }
}
