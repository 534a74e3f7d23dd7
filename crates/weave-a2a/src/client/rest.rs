use futures::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};

use super::endpoint::Exchange;
use crate::{
    Error, Event, Response, json, jsonrpc,
    rest::{self, Target},
    sse,
    wire::{self, EVENT_STREAM, JSON},
};

pub(super) async fn exchange(exchange: Exchange<'_>) -> Result<Response, Error> {
    let Exchange { endpoint, request, .. } = exchange;
    let Target { method, uri, body } = Target::new(&endpoint.path, &endpoint.tenant, request)?;
    let mut outgoing = http::Request::builder()
        .method(method)
        .uri(uri)
        .header(ACCEPT, if request.is_streaming() { EVENT_STREAM } else { JSON });
    if !body.is_empty() {
        outgoing = outgoing.header(CONTENT_TYPE, JSON);
    }
    let (head, body) =
        exchange.send(outgoing.body(body.into()).map_err(Error::internal)?).await?.into_parts();
    let status = head.status;

    if request.is_streaming() && status.is_success() && wire::has_media_type(&head.headers, EVENT_STREAM) {
        let events = sse::read(body, endpoint.link.settings.max_reply_bytes).map(move |item| {
            let item = item?;
            let update = json::answer(&item.data);
            Ok(Event::new(
                item.id,
                update.map_err(|bad| rest::error::read(status, &item.data).unwrap_or(bad))?,
            ))
        });
        return Ok(Response::Stream(events.boxed()));
    }
    let body = endpoint.link.read(body).await?;
    match rest::error::read(status, &body) {
        Some(error) => Err(error),
        None if status.is_success() => jsonrpc::read_result(request, &body),
        None => Err(Error::not_a2a(status, "without an A2A error")),
    }
}
