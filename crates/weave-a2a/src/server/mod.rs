//! HTTP requests in, calls of a [`Handler`] out. Nothing here decides who may do what.

mod body;
mod headers;
mod jsonrpc;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header::CONTENT_TYPE};
use serde_json::json;

use crate::{
    Body, BoxError, CARD_PATH, Call, Error, ErrorKind, Handler, Request, Response, json,
    jsonrpc::Unary,
    wire::{self, JSON},
};

/// Serves a [`Handler`] over HTTP: the card at [`CARD_PATH`] and JSON-RPC at `/`.
pub struct Server<C> {
    handler: Arc<dyn Handler<C>>,
    max_body_bytes: usize,
    body_timeout: Duration,
}

impl<C: Send + 'static> Server<C> {
    /// A server that takes bodies of up to 4 MiB that arrive within ten seconds.
    pub fn new(handler: impl Handler<C>) -> Self {
        Self { handler: Arc::new(handler), max_body_bytes: 4 << 20, body_timeout: Duration::from_secs(10) }
    }

    /// A larger body gets HTTP 413.
    pub fn max_body_bytes(mut self, limit: usize) -> Self {
        self.max_body_bytes = limit;
        self
    }

    /// A slower body gets HTTP 408.
    pub fn body_timeout(mut self, limit: Duration) -> Self {
        self.body_timeout = limit;
        self
    }

    /// Answers one HTTP request. `caller` must come from the connection, never from the request.
    pub async fn respond<B>(&self, caller: C, request: http::Request<B>) -> http::Response<Body>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (head, body) = request.into_parts();
        let body = body::read(body, self.max_body_bytes, self.body_timeout).await;
        let outcome = match (&head.method, head.uri.path()) {
            (&Method::POST, "/") => return jsonrpc::respond(self, caller, &head, body).await,
            (&Method::GET, CARD_PATH) => self.card(caller).await,
            _ => Err(Error::new(
                ErrorKind::MethodNotFound,
                format!("no such route; the card is at {CARD_PATH}"),
            )),
        };
        outcome.unwrap_or_else(|error| {
            let status = error.kind().http_status();
            let error =
                json!({"code": status.as_u16(), "message": error.message(), "details": error.details()});
            typed(status, JSON, wire::whole(json!({"error": error}).to_string()))
        })
    }

    async fn card(&self, caller: C) -> Result<http::Response<Body>, Error> {
        let card = self.dispatch(Call::new(caller), Request::GetAgentCard).await?;
        Ok(typed(StatusCode::OK, JSON, wire::whole(json::to_vec(&Unary(&card))?)))
    }

    /// The one way from any binding to the handler.
    async fn dispatch(&self, call: Call<C>, request: Request) -> Result<Response, Error> {
        request.validate()?;
        let operation = request.operation();
        self.handler.handle(call, request).await.inspect_err(|error| {
            if error.kind() == ErrorKind::Internal {
                tracing::error!(operation, error = error as &dyn std::error::Error, "request failed");
            }
        })
    }
}

impl<C> std::fmt::Debug for Server<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

fn typed(status: StatusCode, media_type: &'static str, body: Body) -> http::Response<Body> {
    let mut response = http::Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
