use futures::{StreamExt, stream::BoxStream};
use http::{
    StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};

use super::endpoint::Exchange;
use crate::{
    Error, Event, Response, json,
    jsonrpc::{self, Params},
    sse,
    wire::{self, EVENT_STREAM, JSON},
};

/// What came back, in either version, with the envelopes still on.
pub(super) enum Answer {
    Whole(StatusCode, Vec<u8>),
    Stream(BoxStream<'static, Result<sse::Item, Error>>),
}

pub(super) async fn exchange(exchange: Exchange<'_>) -> Result<Response, Error> {
    let request = exchange.request;
    match post(exchange, jsonrpc::write_request(request.operation(), Params(request))?).await? {
        Answer::Whole(status, body) => jsonrpc::read_result(request, jsonrpc::open_answer(status, &body)?),
        Answer::Stream(items) => {
            let events = items.map(|item| {
                let item = item?;
                Ok(Event::new(item.id, json::answer(jsonrpc::open_answer(StatusCode::OK, &item.data)?)?))
            });
            Ok(Response::Stream(events.boxed()))
        }
    }
}

pub(super) async fn post(exchange: Exchange<'_>, envelope: Vec<u8>) -> Result<Answer, Error> {
    let Exchange { endpoint, request, .. } = exchange;
    let outgoing = http::Request::post(&endpoint.path)
        .header(CONTENT_TYPE, JSON)
        .header(ACCEPT, if request.is_streaming() { "text/event-stream, application/json" } else { JSON })
        .body(envelope.into())
        .map_err(Error::internal)?;
    let (head, body) = exchange.send(outgoing).await?.into_parts();
    if request.is_streaming() && head.status.is_success() && wire::has_media_type(&head.headers, EVENT_STREAM)
    {
        return Ok(Answer::Stream(sse::read(body, endpoint.link.settings.max_reply_bytes).boxed()));
    }
    Ok(Answer::Whole(head.status, endpoint.link.read(body).await?))
}
