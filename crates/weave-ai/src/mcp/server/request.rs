//! What a client has sent, and what it can do.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json, value::RawValue};

use super::Reply;
use crate::mcp::message::{
    INVALID_PARAMS, INVALID_REQUEST, Message, RpcError, SESSION_VERSIONS, STATELESS_VERSION,
    UNSUPPORTED_VERSION,
};

pub(super) const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// An ID is kept while its request is open, and a progress token is repeated in each notification.
const MAX_ID_BYTES: usize = 256;

#[expect(clippy::large_enum_variant, reason = "nearly every message is a request")]
pub(super) enum Incoming {
    Request(Request),
    /// The client gives up its request with this ID.
    Cancel(Box<RawValue>),
    /// The answer to an elicitation. The result of an error is null.
    Response {
        id: String,
        result: Value,
    },
    Other,
}

pub(super) struct Request {
    pub(super) id: Box<RawValue>,
    pub(super) method: String,
    pub(super) params: Params,
    pub(super) client: Client,
}

/// The parameters of all methods that are served.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Params {
    pub(super) name: Option<String>,
    pub(super) arguments: Option<Map<String, Value>>,
    pub(super) cursor: Option<String>,
    pub(super) task: Option<IgnoredAny>,
    pub(super) task_id: Option<String>,
    pub(super) request_state: Option<String>,
    pub(super) input_responses: Option<Map<String, Value>>,
    pub(super) protocol_version: Option<String>,
    capabilities: Option<Capabilities>,
    request_id: Option<Box<RawValue>>,
    #[serde(rename = "_meta")]
    meta: Option<Meta>,
}

#[derive(Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<String>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: Option<Capabilities>,
    #[serde(rename = "progressToken")]
    progress_token: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Capabilities {
    elicitation: Option<Modes>,
    extensions: Option<Extensions>,
}

#[derive(Deserialize)]
struct Modes {
    form: Option<IgnoredAny>,
    url: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Extensions {
    #[serde(rename = "io.modelcontextprotocol/tasks")]
    tasks: Option<IgnoredAny>,
}

#[derive(Clone, Copy)]
pub(super) struct Client {
    /// Whether it speaks 2026-07-28.
    pub(super) is_stateless: bool,
    pub(super) can_elicit: bool,
    /// Whether this request may be answered with a task. Before 2026-07-28 it then must be.
    pub(super) takes_tasks: bool,
}

/// All that is remembered of a handshake. Over HTTP the client itself keeps it, in its session's ID.
#[derive(Default)]
pub(super) struct Session<'a> {
    pub(super) id: &'a str,
    pub(super) can_elicit: bool,
}

impl Incoming {
    pub(super) fn parse(json: &[u8], session: &Session) -> Result<Self, Reply> {
        let Message { id, method, params, result, .. } =
            Message::parse(json).map_err(|error| Reply::refusal(None, &error))?;
        let invalid = |problem| Reply::refusal(None, &RpcError::new(INVALID_REQUEST, problem));
        match (method, id) {
            (_, Some(id)) if id.get().len() > MAX_ID_BYTES => Err(invalid("the ID is over 256 bytes")),
            (Some(method), Some(id)) => {
                let params = Params::parse(params).map_err(|error| Reply::refusal(Some(id), &error))?;
                let client = params.client(session);
                Ok(Self::Request(Request { id: id.to_owned(), method, params, client }))
            }
            (Some(method), None) if method == "notifications/cancelled" => {
                Ok(Params::parse(params).ok().and_then(|it| it.request_id).map_or(Self::Other, Self::Cancel))
            }
            (Some(method), None) if method.starts_with("notifications/") => Ok(Self::Other),
            (None, Some(id)) => Ok(Self::Response {
                id: serde_json::from_str(id.get()).unwrap_or_default(),
                result: result.and_then(|result| result.get().parse().ok()).unwrap_or_default(),
            }),
            (_, None) => Err(invalid("the message has no ID, and is no notification")),
        }
    }
}

impl Request {
    /// Refuses a revision that we do not speak. `header` is the one that HTTP names.
    pub(super) fn check_version(&self, header: Option<&str>) -> Result<(), RpcError> {
        let lacking = |member| {
            let problem = format!("`_meta` lacks io.modelcontextprotocol/{member}");
            Err(RpcError::new(INVALID_PARAMS, problem))
        };
        let has_capabilities = self.params.meta.as_ref().is_some_and(|meta| meta.capabilities.is_some());
        match self.params.version().or(header) {
            // A handshake names its revision in its parameters, and is answered with one of ours.
            _ if self.is_handshake() => Ok(()),
            Some(STATELESS_VERSION) if !self.client.is_stateless => lacking("protocolVersion"),
            Some(STATELESS_VERSION) if !has_capabilities => lacking("clientCapabilities"),
            Some(version) if version != STATELESS_VERSION && !SESSION_VERSIONS.contains(&version) => {
                let requested: String = version.chars().take(MAX_ID_BYTES).collect();
                Err(RpcError {
                    data: Some(json!({"supported": versions(), "requested": requested})),
                    ..RpcError::new(UNSUPPORTED_VERSION, "this revision of MCP is not spoken here")
                })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_handshake(&self) -> bool {
        self.method == "initialize" && self.params.version().is_none()
    }

    /// Whether messages may go to the client before the answer.
    pub(super) fn may_stream(&self) -> bool {
        self.params.progress_token().is_some() || self.client.can_elicit && !self.client.is_stateless
    }
}

impl Params {
    fn parse(json: Option<&RawValue>) -> Result<Self, RpcError> {
        let Some(json) = json.map(RawValue::get) else { return Ok(Self::default()) };
        // Serde's own words would quote the input.
        let params = serde_json::from_str::<Self>(json).ok().filter(|_| json.starts_with('{'));
        let arguments = params.iter().flat_map(|params| &params.arguments).flat_map(Map::values);
        if has_huge_number(arguments) && has_long_integer(json) {
            let problem = "a whole number is over 64 bits, and would be rounded; send it as a string";
            return Err(RpcError::new(INVALID_PARAMS, problem));
        }
        params
            .filter(|params| params.progress_token().is_none_or(|token| token.get().len() <= MAX_ID_BYTES))
            .ok_or_else(|| {
                RpcError::new(INVALID_PARAMS, "a parameter is repeated, too long or of the wrong type")
            })
    }

    pub(super) fn version(&self) -> Option<&str> {
        self.meta.as_ref()?.version.as_deref()
    }

    pub(super) fn progress_token(&self) -> Option<&RawValue> {
        self.meta.as_ref()?.progress_token.as_deref()
    }

    fn client(&self, session: &Session) -> Client {
        if self.version() != Some(STATELESS_VERSION) {
            let can_elicit = self.capabilities.as_ref().map_or(session.can_elicit, Capabilities::has_forms);
            return Client { is_stateless: false, can_elicit, takes_tasks: self.task.is_some() };
        }
        let declared = self.meta.as_ref().and_then(|meta| meta.capabilities.as_ref());
        Client {
            is_stateless: true,
            can_elicit: declared.is_some_and(Capabilities::has_forms),
            takes_tasks: declared.and_then(|it| it.extensions.as_ref()).is_some_and(|it| it.tasks.is_some()),
        }
    }
}

impl Capabilities {
    /// A client that names no mode shows forms.
    fn has_forms(&self) -> bool {
        self.elicitation.as_ref().is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
    }
}

impl Session<'_> {
    /// Tells a request from one with the same ID in another session.
    pub(super) fn name_of(&self, id: &RawValue) -> String {
        [self.id, " ", id.get()].concat()
    }
}

pub(super) fn versions() -> Value {
    [STATELESS_VERSION].into_iter().chain(SESSION_VERSIONS).collect()
}

fn has_huge_number<'a>(mut values: impl Iterator<Item = &'a Value>) -> bool {
    fn is_huge(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(is_huge),
            Value::Object(members) => members.values().any(is_huge),
            number => number.is_f64() && number.as_f64().is_some_and(|it| it.abs() >= i64::MAX as f64),
        }
    }
    values.any(is_huge)
}

/// Once parsed, such a number cannot be told from one like `1e30`, which loses nothing.
fn has_long_integer(json: &str) -> bool {
    let is_integer =
        |word: &str| word.strip_prefix('-').unwrap_or(word).bytes().all(|it| it.is_ascii_digit());
    let is_long = |word: &str| word.len() > 1 && word.parse::<i64>().is_err() && word.parse::<u64>().is_err();
    json.split([' ', '\t', '\r', '\n', ',', ':', '[', ']', '}']).any(|word| is_integer(word) && is_long(word))
}
