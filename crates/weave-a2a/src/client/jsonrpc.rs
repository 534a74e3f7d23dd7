use futures::StreamExt;
use http::{
    Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};

use super::endpoint::Exchange;
use crate::{
    Error, Event, Response, json,
    jsonrpc::{self, Params},
    sse,
    wire::{self, EVENT_STREAM, JSON},
};

pub(super) async fn exchange(exchange: Exchange<'_>) -> Result<Response, Error> {
    let Exchange { endpoint, request, .. } = exchange;
    let outgoing = http::Request::builder()
        .method(Method::POST)
        .uri(&endpoint.path)
        .header(CONTENT_TYPE, JSON)
        .header(ACCEPT, if request.is_streaming() { EVENT_STREAM } else { JSON })
        .body(jsonrpc::write_request(request.operation(), Params(request))?.into())
        .map_err(Error::internal)?;
    let (head, body) = exchange.send(outgoing).await?.into_parts();

    if request.is_streaming() && head.status.is_success() && wire::has_media_type(&head.headers, EVENT_STREAM)
    {
        let events = sse::read(body, endpoint.link.settings.max_reply_bytes).map(|item| {
            let item = item?;
            Ok(Event::new(item.id, json::answer(jsonrpc::open_answer(StatusCode::OK, &item.data)?)?))
        });
        return Ok(Response::Stream(events.boxed()));
    }
    jsonrpc::read_result(request, jsonrpc::open_answer(head.status, &endpoint.link.read(body).await?)?)
}
