use futures::StreamExt;
use http::{
    Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};

use super::{endpoint::Endpoint, remote::Repeat};
use crate::{
    Call, Error, Event, Request, Response, json,
    jsonrpc::{self, Params},
    sse,
    wire::{self, EVENT_STREAM, JSON},
};

pub(super) async fn exchange(
    endpoint: &Endpoint,
    call: &Call<()>,
    request: &Request,
    repeat: Repeat,
) -> Result<Response, Error> {
    let outgoing = endpoint
        .http_request(call)
        .method(Method::POST)
        .uri(&endpoint.path)
        .header(CONTENT_TYPE, JSON)
        .header(ACCEPT, if request.is_streaming() { EVENT_STREAM } else { JSON })
        .body(jsonrpc::write_request(request.operation(), Params(request))?.into())
        .map_err(Error::internal)?;
    let (head, body) = endpoint.link.http.send(outgoing, repeat).await?.into_parts();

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
