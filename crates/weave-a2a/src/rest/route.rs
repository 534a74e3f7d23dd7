//! From a path, a query and a body to a request.

use http::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, value::RawValue};

use super::{CONFIGS, TASKS};
use crate::{
    CancelTask, Error, ErrorKind, GetTask, ListPushConfigs, PushConfig, PushConfigName, Request,
    SubscribeToTask, TaskId,
    json::{self, parameters},
};

/// A path that the binding serves. It is matched before anything is decoded, so no ID can change it.
pub(crate) struct Route<'a> {
    tenant: Option<&'a str>,
    resource: Resource<'a>,
}

#[derive(Clone, Copy)]
enum Resource<'a> {
    Send,
    Stream,
    Tasks,
    Task(&'a str),
    Cancel(&'a str),
    Subscribe(&'a str),
    Configs(&'a str),
    Config(&'a str, &'a str),
    ExtendedCard,
}

impl<'a> Route<'a> {
    pub(crate) fn find(path: &'a str) -> Option<Self> {
        let segments: Vec<_> = path.strip_prefix('/')?.split('/').collect();
        if segments.contains(&"") {
            return None;
        }
        // Without a tenant first, or a task named `tasks` would turn a get into a listing.
        Resource::find(&segments).map(|resource| Self { tenant: None, resource }).or_else(|| {
            let (tenant, rest) = segments.split_first()?;
            Some(Self { tenant: Some(tenant), resource: Resource::find(rest)? })
        })
    }

    /// The methods that it takes, as the `Allow` header lists them.
    pub(crate) fn methods(&self) -> &'static str {
        match self.resource {
            Resource::Send | Resource::Stream | Resource::Cancel(_) => "POST",
            Resource::Tasks | Resource::Task(_) | Resource::ExtendedCard => "GET",
            Resource::Subscribe(_) | Resource::Configs(_) => "GET, POST",
            Resource::Config(..) => "GET, DELETE",
        }
    }

    pub(crate) fn takes(&self, method: &Method) -> bool {
        self.methods().split(", ").any(|taken| taken == method)
    }

    /// Reads a request whose method the route takes. What the path says outranks the body and the query.
    pub(crate) fn read(&self, method: &Method, query: &str, body: &[u8]) -> Result<Request, Error> {
        let members = &if method == Method::POST { read_body(body)? } else { read_query(query)? };
        let task = |id| decode("id", id).map(TaskId::from);
        let mut request = match self.resource {
            Resource::Send => Request::SendMessage(parameters(members)?),
            Resource::Stream => Request::SendStreamingMessage(parameters(members)?),
            Resource::Tasks => Request::ListTasks(parameters(members)?),
            Resource::Task(id) => Request::GetTask(GetTask { id: task(id)?, ..parameters(members)? }),
            Resource::Cancel(id) => Request::CancelTask(CancelTask { id: task(id)?, ..parameters(members)? }),
            Resource::Subscribe(id) => {
                Request::SubscribeToTask(SubscribeToTask { id: task(id)?, ..parameters(members)? })
            }
            Resource::Configs(id) if method == Method::POST => {
                Request::CreatePushConfig(PushConfig { task_id: Some(task(id)?), ..parameters(members)? })
            }
            Resource::Configs(id) => {
                Request::ListPushConfigs(ListPushConfigs { task_id: task(id)?, ..parameters(members)? })
            }
            Resource::Config(id, config) => {
                let name =
                    PushConfigName { task_id: task(id)?, id: decode("id", config)?, ..parameters(members)? };
                if method == Method::DELETE {
                    Request::DeletePushConfig(name)
                } else {
                    Request::GetPushConfig(name)
                }
            }
            Resource::ExtendedCard => Request::GetExtendedAgentCard(parameters(members)?),
        };
        if let (Some(in_path), Some(tenant)) = (self.tenant, request.tenant_mut()) {
            *tenant = decode("tenant", in_path)?;
        }
        Ok(request)
    }
}

impl<'a> Resource<'a> {
    fn find(segments: &[&'a str]) -> Option<Self> {
        Some(match *segments {
            ["message:send"] => Self::Send,
            ["message:stream"] => Self::Stream,
            ["extendedAgentCard"] => Self::ExtendedCard,
            [TASKS] => Self::Tasks,
            [TASKS, last] => match last.rsplit_once(':') {
                Some((id, "cancel")) => Self::Cancel(id),
                Some((id, "subscribe")) => Self::Subscribe(id),
                _ => Self::Task(last),
            },
            [TASKS, id, CONFIGS] => Self::Configs(id),
            [TASKS, id, CONFIGS, config] => Self::Config(id, config),
            _ => return None,
        })
    }
}

fn decode(field: &str, segment: &str) -> Result<String, Error> {
    let text = percent_decode_str(segment).decode_utf8();
    text.map(String::from).map_err(|_| Error::invalid_field(field, "is not UTF-8"))
}

fn read_body(body: &[u8]) -> Result<String, Error> {
    let body = json::without_bom(body).trim_ascii();
    if body.is_empty() {
        return Ok("{}".into());
    }
    let value: Box<RawValue> = serde_json::from_slice(body).map_err(json::not_json)?;
    if !body.starts_with(b"{") {
        return Err(Error::new(ErrorKind::InvalidRequest, "the body must be a JSON object"));
    }
    Ok(Box::<str>::from(value).into())
}

/// The query as a JSON object. ProtoJSON reads numbers and enums from strings, but not booleans.
fn read_query(query: &str) -> Result<String, Error> {
    let mut members = Map::new();
    for (name, text) in form_urlencoded::parse(query.as_bytes()).filter(|(_, text)| !text.is_empty()) {
        let value = match (&*name, text.parse()) {
            ("includeArtifacts" | "include_artifacts", Ok(flag)) => Value::Bool(flag),
            _ => text.into(),
        };
        if members.insert(name.to_string(), value).is_some() {
            return Err(Error::invalid_field(name, "is given twice"));
        }
    }
    Ok(Value::Object(members).to_string())
}
