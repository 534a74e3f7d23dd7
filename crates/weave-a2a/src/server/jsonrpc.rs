use futures::StreamExt;
use http::StatusCode;
use serde_json::Value;

use super::{Incoming, Server, event_stream, headers, typed};
use crate::{
    Body, Error, ErrorKind, EventStream, Response,
    jsonrpc::{self, Envelope, Unary},
    sse,
    wire::{self, JSON},
};

pub(super) async fn respond<C: Send + 'static>(
    server: &Server<C>,
    Incoming { head, accepted }: Incoming<C>,
) -> http::Response<Body> {
    let mut id = Value::Null;
    let outcome = async {
        let (call, body) = accepted?;
        headers::require_json(&head.headers)?;
        let envelope = Envelope::parse(&body)?;
        id = envelope.id();
        let method = envelope.method()?;
        let request = match headers::version(&head)? {
            "1.0" => jsonrpc::read_request(method, envelope.params())?,
            other => {
                let message = format!("A2A version {other} is not offered; send the header A2A-Version: 1.0");
                return Err(Error::new(ErrorKind::VersionNotSupported, message));
            }
        };
        match server.dispatch(call, request).await? {
            Response::Stream(events) => Ok(stream(id.clone(), events)),
            unary => Ok(typed(StatusCode::OK, JSON, wire::whole(jsonrpc::write_result(&id, Unary(&unary))?))),
        }
    };
    outcome.await.unwrap_or_else(|error: Error| {
        typed(jsonrpc::error_status(&error), JSON, wire::whole(jsonrpc::write_error(&id, &error)))
    })
}

fn stream(id: Value, events: EventStream) -> http::Response<Body> {
    let frames = events.map(move |event| {
        let item = event.and_then(|event| {
            Ok(sse::Item { id: event.sequence, data: jsonrpc::write_result(&id, event.update)? })
        });
        item.unwrap_or_else(|error| sse::Item { id: None, data: jsonrpc::write_error(&id, &error) }).framed()
    });
    event_stream(frames)
}
