//! From a request to a method, a path, a query and a body.

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{CONFIGS, TASKS};
use crate::{Error, Request, json, jsonrpc::Params};

/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The HTTP form of a request.
pub(crate) struct Target {
    pub(crate) method: Method,
    pub(crate) uri: String,
    pub(crate) body: Vec<u8>,
}

impl Target {
    /// `base` is the interface's path, with its query if it has one.
    pub(crate) fn new(base: &str, tenant: &str, request: &Request) -> Result<Self, Error> {
        let (base, base_query) = base.split_once('?').unwrap_or((base, ""));
        let prefix = match tenant {
            "" => String::new(),
            TASKS => return Err(Error::invalid_field("tenant", "would read as a route")),
            tenant => format!("/{}", segment("tenant", tenant)?),
        };
        let (method, path) = locate(request)?;
        let (query, body) = match method {
            Method::POST => (base_query.to_owned(), json::to_vec(&Params(request))?),
            _ => (extend_query(base_query, request)?, Vec::new()),
        };
        let mark = if query.is_empty() { "" } else { "?" };
        Ok(Self { method, uri: format!("{}{prefix}/{path}{mark}{query}", base.trim_end_matches('/')), body })
    }
}

fn locate(request: &Request) -> Result<(Method, String), Error> {
    let task = |field| {
        segment(field, request.task_id().map_or("", |id| id.as_str())).map(|id| format!("{TASKS}/{id}"))
    };
    let configs = || task("taskId").map(|task| format!("{task}/{CONFIGS}"));
    Ok(match request {
        Request::SendMessage(_) => (Method::POST, "message:send".into()),
        Request::SendStreamingMessage(_) => (Method::POST, "message:stream".into()),
        Request::GetTask(_) => (Method::GET, task("id")?),
        Request::ListTasks(_) => (Method::GET, TASKS.into()),
        Request::CancelTask(_) => (Method::POST, task("id")? + ":cancel"),
        Request::SubscribeToTask(_) => (Method::POST, task("id")? + ":subscribe"),
        Request::CreatePushConfig(_) => (Method::POST, configs()?),
        Request::ListPushConfigs(_) => (Method::GET, configs()?),
        Request::GetPushConfig(name) => (Method::GET, format!("{}/{}", configs()?, segment("id", &name.id)?)),
        Request::DeletePushConfig(name) => {
            (Method::DELETE, format!("{}/{}", configs()?, segment("id", &name.id)?))
        }
        Request::GetExtendedAgentCard(_) => (Method::GET, "extendedAgentCard".into()),
        Request::GetAgentCard | Request::Custom(_) => return Err(Error::unsupported(request)),
    })
}

/// Escaping does not protect a dot segment: URL parsers and proxies resolve `%2E%2E` like `..`.
fn segment(field: &str, text: &str) -> Result<String, Error> {
    if text.is_empty() {
        return Err(Error::invalid_field(field, "is required"));
    }
    if text.split(['/', '\\']).any(|piece| matches!(piece, "." | "..")) {
        return Err(Error::invalid_field(field, "holds a dot segment, which a URL's path cannot carry"));
    }
    Ok(utf8_percent_encode(text, ESCAPED).to_string())
}

/// Adds every member that the path does not carry.
fn extend_query(query: &str, request: &Request) -> Result<String, Error> {
    let members = serde_json::to_value(Params(request)).map_err(Error::internal)?;
    let mut query = form_urlencoded::Serializer::for_suffix(query.to_owned(), 0);
    for (name, value) in members.as_object().into_iter().flatten() {
        match (name.as_str(), value) {
            ("id" | "taskId" | "tenant", _) => continue,
            (_, Value::String(text)) => query.append_pair(name, text),
            (_, other) => query.append_pair(name, &other.to_string()),
        };
    }
    Ok(query.finish())
}
