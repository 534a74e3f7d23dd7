//! JSON-RPC at `/`, in the version that the request names.

use bytes::Bytes;
use futures::StreamExt;
use http::{StatusCode, header::ACCEPT};
use serde::Serialize;
use serde_json::Value;

use super::{Incoming, Server, event_stream, headers, refused, typed};
use crate::{
    Body, Call, CustomRequest, Error, ErrorKind, EventStream, Request, Response, StatusUpdate, TaskState,
    Update,
    jsonrpc::{self, Envelope, Unary},
    sse, v0_3,
    wire::{self, EVENT_STREAM, JSON},
};

/// Answers one request under its ID, with the error codes of its version.
#[derive(Clone)]
pub(super) struct Responder {
    pub(super) id: Value,
    pub(super) code: fn(ErrorKind) -> i64,
}

pub(super) async fn respond<C: Send + 'static>(
    server: &Server<C>,
    Incoming { head, accepted }: Incoming<C>,
) -> http::Response<Body> {
    let mut responder = Responder { id: Value::Null, code: ErrorKind::jsonrpc_code };
    let wants_only_events = head.headers.get(ACCEPT).is_some_and(|accept| accept == EVENT_STREAM);
    let outcome = async {
        let (call, body) = accepted?;
        headers::require_json(&head.headers)?;
        let envelope = Envelope::parse(&body)?;
        responder.id = envelope.id();
        let (method, params) = (envelope.method()?, envelope.params());
        let custom = server.custom_methods.iter().find(|custom| **custom == method);
        let read_request = || match custom {
            Some(custom) => CustomRequest::read(custom, params).map(Request::Custom),
            None => jsonrpc::read_request(method, params),
        };
        match headers::version(&head)? {
            "1.0" => match server.dispatch(call, read_request()?).await? {
                Response::Stream(events) => Ok(stream(responder.clone(), events)),
                unary => responder.result(Unary(&unary)),
            },
            "0.3" if custom.is_some() || jsonrpc::is_method(method) => Err(Error::new(
                ErrorKind::VersionNotSupported,
                format!("{method} is a method of A2A 1.0; send the header A2A-Version: 1.0"),
            )),
            "0.3" => {
                responder.code = v0_3::error::code;
                match Box::pin(respond_in_v0_3(server, responder.clone(), call, method, params)).await {
                    // 0.3's clients discard the answer to a streaming request unless it is a stream.
                    Err(error) if wants_only_events && jsonrpc::error_status(&error).is_success() => {
                        Ok(stream(responder.clone(), futures::stream::iter([Err(error)]).boxed()))
                    }
                    outcome => outcome,
                }
            }
            other => Err(headers::version_not_offered(other)),
        }
    };
    outcome.await.unwrap_or_else(|error| responder.refusal(jsonrpc::error_status(&error), &error))
}

impl Responder {
    pub(super) fn result(&self, result: impl Serialize) -> Result<http::Response<Body>, Error> {
        Ok(typed(StatusCode::OK, JSON, wire::whole(jsonrpc::write_result(&self.id, result)?)))
    }

    pub(super) fn refusal(&self, status: StatusCode, error: &Error) -> http::Response<Body> {
        refused(status, JSON, self.error(error), error)
    }

    fn error(&self, error: &Error) -> Vec<u8> {
        jsonrpc::write_error(&self.id, (self.code)(error.kind()), error)
    }

    fn frame(&self, event: Result<(Option<u64>, impl Serialize), Error>) -> Bytes {
        let item = event
            .and_then(|(id, result)| Ok(sse::Item { id, data: jsonrpc::write_result(&self.id, result)? }));
        item.unwrap_or_else(|error| sse::Item { id: None, data: self.error(&error) }).framed()
    }
}

fn stream(responder: Responder, events: EventStream) -> http::Response<Body> {
    event_stream(events.map(move |event| responder.frame(event.map(|event| (event.sequence, event.update)))))
}

async fn respond_in_v0_3<C: Send + 'static>(
    server: &Server<C>,
    responder: Responder,
    mut call: Call<C>,
    method: &str,
    params: &str,
) -> Result<http::Response<Body>, Error> {
    call.is_v0_3 = true;
    let request = v0_3::method::read_request(method, params)?;
    let is_send = request.as_send().is_some();
    match server
        .dispatch(call, request)
        .await
        .map_err(|error| v0_3::error::in_callers_terms(method, error))?
    {
        Response::Stream(events) => Ok(stream_in_v0_3(responder, events, is_send)),
        unary => responder.result(v0_3::method::write_result(method, &unary)?),
    }
}

/// Only a status can be `final`. If a settled task's stream ends on anything else, its status is repeated.
fn stream_in_v0_3(responder: Responder, mut events: EventStream, is_send: bool) -> http::Response<Body> {
    let ends_stream =
        move |state: TaskState| state.is_terminal() || is_send && state == TaskState::InputRequired;
    let results = async_stream::try_stream! {
        let mut latest = None;
        while let Some(event) = events.next().await {
            let event = event?;
            let is_final = matches!(&event.update, Update::StatusUpdate(update) if ends_stream(update.status.state));
            yield (event.sequence, v0_3::write_update(&event.update, is_final));
            latest = match event.update {
                _ if is_final => return,
                Update::Task(task) => Some(StatusUpdate::new(task.id, task.context_id, task.status)),
                Update::StatusUpdate(update) => Some(update),
                _ => latest,
            };
        }
        if let Some(update) = latest.filter(|update| update.status.state.is_settled()) {
            yield (None, v0_3::write_update(&Update::StatusUpdate(update), true));
        }
    };
    event_stream(results.boxed().map(move |result| responder.frame(result)))
}
