//! JSON-RPC 2.0 envelopes, and A2A 1.0's methods inside them.

use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{
    CustomRequest, Error, ErrorKind, Request, Response,
    json::{self, answer, parameters},
};

/// A request whose parameters are not yet read.
#[derive(Deserialize)]
pub(crate) struct Envelope<'a> {
    #[serde(default)]
    jsonrpc: Value,
    #[serde(default)]
    id: Value,
    #[serde(default)]
    method: Value,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    pub(crate) fn parse(body: &'a [u8]) -> Result<Self, Error> {
        let body = json::without_bom(body);
        if !body.trim_ascii_start().starts_with(b"{") {
            serde_json::from_slice::<serde::de::IgnoredAny>(body).map_err(json::not_json)?;
            return Err(Error::new(
                ErrorKind::InvalidRequest,
                "expected one request object; batches are not offered",
            ));
        }
        serde_json::from_slice(body).map_err(|error| match error.is_data() {
            true => Error::new(ErrorKind::InvalidRequest, error.to_string()),
            false => json::not_json(error),
        })
    }

    /// The ID to answer under; null if the request has no usable one.
    pub(crate) fn id(&self) -> Value {
        if self.id.is_string() || self.id.is_number() { self.id.clone() } else { Value::Null }
    }

    pub(crate) fn method(&self) -> Result<&str, Error> {
        let invalid = |problem| Error::new(ErrorKind::InvalidRequest, problem);
        if self.jsonrpc != "2.0" {
            return Err(invalid("jsonrpc must be \"2.0\""));
        }
        if self.id().is_null() {
            return Err(invalid("id must be a string or a number; A2A has no notifications"));
        }
        self.method.as_str().ok_or_else(|| invalid("method must be a string"))
    }

    pub(crate) fn params(&self) -> &str {
        self.params.map_or("{}", RawValue::get)
    }
}

pub(crate) fn read_request(method: &str, params: &str) -> Result<Request, Error> {
    Ok(match method {
        "SendMessage" => Request::SendMessage(parameters(params)?),
        "SendStreamingMessage" => Request::SendStreamingMessage(parameters(params)?),
        "GetTask" => Request::GetTask(parameters(params)?),
        "ListTasks" => Request::ListTasks(parameters(params)?),
        "CancelTask" => Request::CancelTask(parameters(params)?),
        "SubscribeToTask" => Request::SubscribeToTask(parameters(params)?),
        "CreateTaskPushNotificationConfig" => Request::CreatePushConfig(parameters(params)?),
        "GetTaskPushNotificationConfig" => Request::GetPushConfig(parameters(params)?),
        "ListTaskPushNotificationConfigs" => Request::ListPushConfigs(parameters(params)?),
        "DeleteTaskPushNotificationConfig" => Request::DeletePushConfig(parameters(params)?),
        "GetExtendedAgentCard" => Request::GetExtendedAgentCard(parameters(params)?),
        _ => return Err(Error::new(ErrorKind::MethodNotFound, format!("no method {method:?}"))),
    })
}

pub(crate) fn is_method(method: &str) -> bool {
    read_request(method, "{}").is_ok()
}

/// Serializes as the request's parameters.
pub(crate) struct Params<'a>(pub(crate) &'a Request);

impl Serialize for Params<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Request::GetAgentCard => json!({}).serialize(serializer),
            Request::SendMessage(send) | Request::SendStreamingMessage(send) => send.serialize(serializer),
            Request::GetTask(get) => get.serialize(serializer),
            Request::ListTasks(list) => list.serialize(serializer),
            Request::CancelTask(cancel) => cancel.serialize(serializer),
            Request::SubscribeToTask(subscribe) => subscribe.serialize(serializer),
            Request::CreatePushConfig(config) => config.serialize(serializer),
            Request::GetPushConfig(name) | Request::DeletePushConfig(name) => name.serialize(serializer),
            Request::ListPushConfigs(list) => list.serialize(serializer),
            Request::GetExtendedAgentCard(get) => get.serialize(serializer),
            Request::Custom(custom) => custom.params.serialize(serializer),
        }
    }
}

/// Serializes as the result of a response that is not a stream.
pub(crate) struct Unary<'a>(pub(crate) &'a Response);

impl Serialize for Unary<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Response::Card(card) => card.serialize(serializer),
            Response::Reply(reply) => reply.serialize(serializer),
            Response::Task(task) => task.serialize(serializer),
            Response::Tasks(page) => page.serialize(serializer),
            Response::PushConfig(config) => config.serialize(serializer),
            Response::PushConfigs(page) => page.serialize(serializer),
            Response::Empty => json!({}).serialize(serializer),
            Response::Custom(result) => result.serialize(serializer),
            Response::Stream(_) => Err(serde::ser::Error::custom("a stream has no single result")),
        }
    }
}

/// Reads the result of a request that is not streamed.
pub(crate) fn read_result(request: &Request, result: &[u8]) -> Result<Response, Error> {
    Ok(match request {
        Request::GetAgentCard | Request::GetExtendedAgentCard(_) => Response::Card(Arc::new(answer(result)?)),
        Request::SendMessage(_) => Response::Reply(answer(result)?),
        Request::GetTask(_) | Request::CancelTask(_) => Response::Task(answer(result)?),
        Request::ListTasks(_) => Response::Tasks(answer(result)?),
        Request::CreatePushConfig(_) | Request::GetPushConfig(_) => Response::PushConfig(answer(result)?),
        Request::ListPushConfigs(_) => Response::PushConfigs(answer(result)?),
        Request::DeletePushConfig(_) => Response::Empty,
        Request::Custom(_) => Response::Custom(answer(result)?),
        Request::SendStreamingMessage(_) | Request::SubscribeToTask(_) => {
            return Err(Error::invalid_response("the agent answered a streaming request without a stream"));
        }
    })
}

pub(crate) fn write_request(method: &str, params: impl Serialize) -> Result<Vec<u8>, Error> {
    #[derive(Serialize)]
    struct Outgoing<'a, T> {
        jsonrpc: &'a str,
        id: u8,
        method: &'a str,
        params: T,
    }
    // HTTP pairs each answer with its request, so the ID need not.
    json::to_vec(&Outgoing { jsonrpc: "2.0", id: 1, method, params })
}

pub(crate) fn write_result(id: &Value, result: impl Serialize) -> Result<Vec<u8>, Error> {
    #[derive(Serialize)]
    struct Success<'a, T> {
        jsonrpc: &'a str,
        id: &'a Value,
        result: T,
    }
    json::to_vec(&Success { jsonrpc: "2.0", id, result })
}

pub(crate) fn write_error(id: &Value, code: i64, error: &Error) -> Vec<u8> {
    let error = json!({"code": code, "message": error.message(), "data": error.details()});
    json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string().into_bytes()
}

/// Protocol errors travel under 200. Those that HTTP clients and proxies act on keep their own status.
pub(crate) fn error_status(error: &Error) -> StatusCode {
    let status = error.kind().http_status();
    if ErrorKind::from_http_status(status).is_some() { status } else { StatusCode::OK }
}

/// The result inside a peer's answer, or the error that it reports.
pub(crate) fn open_answer(status: StatusCode, body: &[u8]) -> Result<&[u8], Error> {
    #[derive(Deserialize)]
    struct Answer<'a> {
        jsonrpc: String,
        #[serde(borrow)]
        result: Option<&'a RawValue>,
        error: Option<Value>,
    }
    let by_status = ErrorKind::from_http_status(status);
    match serde_json::from_slice(body) {
        Ok(Answer { error: Some(error), .. }) => {
            let kind = by_status.or_else(|| ErrorKind::from_jsonrpc_code(error["code"].as_i64()?));
            let message = error["message"].as_str().unwrap_or("the agent gave no reason");
            Err(Error::from_details(kind.unwrap_or(ErrorKind::Internal), message, &error["data"]))
        }
        Ok(Answer { jsonrpc, result, .. }) if status.is_success() && jsonrpc == "2.0" => {
            Ok(result.map_or("null", RawValue::get).as_bytes())
        }
        _ => Err(Error::not_a2a(status, "without a JSON-RPC response")),
    }
}

impl CustomRequest {
    /// A call of `method`. The parameters must serialize as an object.
    pub fn new(method: &'static str, params: &impl Serialize) -> Result<Self, Error> {
        if is_method(method) {
            return Err(Error::invalid_field("method", "is one of A2A's own"));
        }
        match serde_json::to_value(params) {
            Ok(serde_json::Value::Object(params)) => Ok(Self { method, params }),
            _ => Err(Error::invalid_field("params", "expected an object")),
        }
    }
}
