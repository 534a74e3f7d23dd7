//! AgentVault's dialect: four JSON-RPC methods with shapes of their own, and named events.

mod card;
mod shapes;
mod turn;

use serde_json::{Value, json};

use super::{Incoming, Server, event_stream, headers, jsonrpc::Responder, rest, typed};
use crate::{
    Body, Call, Error, ErrorKind, Reply, Request, Response, SubscribeToTask,
    json::{self, parameters},
    jsonrpc::{self, Envelope},
    wire::{self, EVENT_STREAM, JSON},
};

const SUBSCRIBE: &str = "tasks/sendSubscribe";

pub(super) async fn card<C: Send + 'static>(
    server: &Server<C>,
    incoming: Incoming<C>,
) -> http::Response<Body> {
    let outcome = async {
        let Response::Card(card) = server.dispatch(incoming.accepted?.0, Request::GetAgentCard).await? else {
            return Err(misfit());
        };
        Ok(typed(http::StatusCode::OK, JSON, wire::whole(json::to_vec(&card::write(&card)?)?)))
    };
    outcome.await.unwrap_or_else(|error| rest::refusal(&error))
}

pub(super) async fn respond<C: Clone + Send + 'static>(
    server: &Server<C>,
    Incoming { head, accepted }: Incoming<C>,
) -> http::Response<Body> {
    let mut responder = Responder { id: Value::Null, code };
    let mut wants_stream = headers::accepts(&head.headers, EVENT_STREAM);
    let outcome = async {
        let (call, body) = accepted?;
        headers::require_json(&head.headers)?;
        let envelope = Envelope::parse(&body)?;
        responder.id = envelope.id();
        let method = envelope.method()?;
        wants_stream = method == SUBSCRIBE;
        if wants_stream {
            let SubscribeToTask { id, .. } = parameters(envelope.params())?;
            return Ok(event_stream(turn::follow(server, call, id).await?));
        }
        responder.result(answer(server, call, method, envelope.params()).await?)
    };
    outcome.await.unwrap_or_else(|error: Error| {
        // Under 200 the client would read a refusal as an empty stream.
        let status = if wants_stream { error.kind().http_status() } else { jsonrpc::error_status(&error) };
        responder.refusal(status, &error)
    })
}

async fn answer<C: Send + 'static>(
    server: &Server<C>,
    call: Call<C>,
    method: &str,
    params: &str,
) -> Result<Value, Error> {
    let request = match method {
        "tasks/send" => Request::SendMessage(shapes::read_send(params)?.returning_immediately()),
        "tasks/get" => Request::GetTask(parameters(params)?),
        "tasks/cancel" => Request::CancelTask(parameters(params)?),
        _ => return Err(Error::new(ErrorKind::MethodNotFound, format!("no method {method:?}"))),
    };
    let response = server.dispatch(call, request).await.map_err(|error| match error.field() {
        Some("message.taskId") => error.with_field_renamed("id".into()),
        _ => error,
    });
    match response? {
        Response::Reply(Reply::Task(task)) => Ok(json!({"id": task.id})),
        Response::Reply(Reply::Message(_)) => Err(Error::new(
            ErrorKind::UnsupportedOperation,
            "the agent answered without a task, which this dialect cannot carry",
        )),
        // A refusal is an error, never `success: false`, which the client takes for success.
        Response::Task(_) if method == "tasks/cancel" => Ok(json!({"success": true})),
        Response::Task(task) => Ok(shapes::task(&task)),
        _ => Err(misfit()),
    }
}

/// The dialect has JSON-RPC's codes, one for a missing task and one for everything else.
fn code(kind: ErrorKind) -> i64 {
    match kind.jsonrpc_code() {
        -32099..=-32002 => -32000,
        known => known,
    }
}

fn misfit() -> Error {
    Error::invalid_response("the answer does not fit the request")
}
