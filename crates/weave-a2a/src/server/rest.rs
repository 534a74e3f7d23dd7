use futures::StreamExt;
use http::{
    HeaderValue, Method, StatusCode,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE},
};

use super::{Incoming, Server, event_stream, headers, refused, typed};
use crate::{
    Body, CARD_PATH, Error, ErrorKind, EventStream, Response, json,
    jsonrpc::Unary,
    rest::{self, Route},
    sse,
    wire::{self, A2A_JSON, JSON},
};

pub(super) async fn respond<C: Send + 'static>(
    server: &Server<C>,
    Incoming { head, accepted }: Incoming<C>,
) -> http::Response<Body> {
    let media_type = if headers::accepts(&head.headers, A2A_JSON) { A2A_JSON } else { JSON };
    let refuse = |status, error: Error| refusal_as(status, media_type, &error);
    let no_route = |problem| Error::new(ErrorKind::MethodNotFound, problem);

    let Some(route) = Route::find(head.uri.path()) else {
        return refuse(StatusCode::NOT_FOUND, no_route(format!("no such route; the card is at {CARD_PATH}")));
    };
    if !route.takes(&head.method) {
        let error = no_route(format!("this route takes {}", route.methods()));
        let mut response = refuse(StatusCode::METHOD_NOT_ALLOWED, error);
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(route.methods()));
        return response;
    }
    let (call, body) = match accepted {
        Ok(accepted) => accepted,
        Err(error) => return refuse(error.kind().http_status(), error),
    };
    let has_content =
        head.method == Method::POST && (!body.is_empty() || head.headers.contains_key(CONTENT_TYPE));
    if has_content && let Err(error) = headers::require_json(&head.headers) {
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, error);
    }
    let outcome = async {
        let request = match headers::version(&head)? {
            "1.0" => route.read(&head.method, head.uri.query().unwrap_or_default(), &body)?,
            other => return Err(headers::version_not_offered(other)),
        };
        Ok(match server.dispatch(call, request).await? {
            Response::Stream(events) => stream(events),
            unary => {
                let mut answer =
                    typed(StatusCode::OK, media_type, wire::whole(json::to_vec(&Unary(&unary))?));
                if let Response::Card(_) = unary {
                    // It is this caller's alone, and changes with policy.
                    answer.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
                }
                answer
            }
        })
    };
    outcome.await.unwrap_or_else(|error| refuse(error.kind().http_status(), error))
}

impl Error {
    /// The error as the REST binding answers it, for a request that no binding reads.
    pub fn to_http_response(&self) -> http::Response<Body> {
        refusal(self)
    }
}

pub(super) fn refusal(error: &Error) -> http::Response<Body> {
    refusal_as(error.kind().http_status(), JSON, error)
}

fn refusal_as(status: StatusCode, media_type: &'static str, error: &Error) -> http::Response<Body> {
    refused(status, media_type, rest::error::write(status, error), error)
}

fn stream(events: EventStream) -> http::Response<Body> {
    event_stream(events.map(|event| {
        match event.and_then(|event| Ok(sse::Item { id: event.sequence, data: json::to_vec(&event.update)? }))
        {
            Ok(item) => item.framed(),
            Err(error) => sse::named("error", &rest::error::write(error.kind().http_status(), &error)),
        }
    }))
}
