mod kind;
pub(crate) mod retry;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

pub use self::kind::ErrorKind;

const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
const BAD_REQUEST: &str = "type.googleapis.com/google.rpc.BadRequest";
const DECISION_ID: &str = "decisionId";
pub(crate) const DOMAIN: &str = "a2a-protocol.org";
/// Messages may quote a peer, so they are cut to a length that a log line can hold.
const MAX_TEXT_BYTES: usize = 1024;

/// A failed operation. All but its [`source`](std::error::Error::source) may be shown to a remote caller.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    field: Option<String>,
    metadata: BTreeMap<String, String>,
    retry_after: Option<Duration>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error whose message the caller will read.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = shortened(message.into());
        let metadata = BTreeMap::new();
        Self(Box::new(Details { kind, message, field: None, metadata, retry_after: None, source: None }))
    }

    /// Invalid parameters, naming the member at fault.
    pub fn invalid_field(field: impl Into<String>, problem: impl AsRef<str>) -> Self {
        let mut field = field.into();
        field.truncate(field.floor_char_boundary(MAX_TEXT_BYTES / 4));
        let mut error = Self::new(ErrorKind::InvalidParams, format!("{field}: {}", problem.as_ref()));
        error.0.field = Some(field);
        error
    }

    /// The one answer for a task that is missing or is someone else's.
    pub fn task_not_found() -> Self {
        Self::new(ErrorKind::TaskNotFound, "task not found")
    }

    /// The answer to a request that is [shed](crate::Server::shed_load).
    pub fn overloaded() -> Self {
        Self::new(ErrorKind::RateLimited, "the agent is overloaded; try again")
            .with_retry_after(std::time::Duration::from_secs(1))
    }

    /// A refusal by policy, with the ID under which it was audited.
    pub fn denied(reason: impl Into<String>, decision_id: impl Into<String>) -> Self {
        Self::new(ErrorKind::PermissionDenied, reason).with_decision_id(decision_id)
    }

    /// Names the audit record of a refusal.
    pub fn with_decision_id(self, decision_id: impl Into<String>) -> Self {
        self.with_metadata(DECISION_ID, decision_id)
    }

    /// A fault of ours. The caller learns nothing of `source`.
    pub fn internal(source: impl Into<BoxError>) -> Self {
        Self::new(ErrorKind::Internal, "internal error").with_source(source)
    }

    pub(crate) fn invalid_response(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidAgentResponse, message)
    }

    /// Adds a member to the `ErrorInfo` that the caller gets.
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.metadata.insert(key.into(), shortened(value.into()));
        self
    }

    /// Adds a cause, which stays in this process.
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// The same error for a dialect that has another name for the member at fault.
    pub(crate) fn with_field_renamed(mut self, name: String) -> Self {
        if let Some(problem) = self.field().and_then(|field| self.message().strip_prefix(field)) {
            self.0.message = shortened(format!("{name}{problem}"));
        }
        self.0.field = Some(name);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The text for the caller. In an error from a peer it is the peer's text.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The parameter at fault.
    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    /// The members of its `ErrorInfo`.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.0.metadata
    }

    /// The audit ID of a refusal.
    pub fn decision_id(&self) -> Option<&str> {
        self.0.metadata.get(DECISION_ID).map(String::as_str)
    }

    /// The typed detail list of the JSON bindings.
    pub(crate) fn details(&self) -> Value {
        let mut info = json!({"@type": ERROR_INFO, "reason": self.kind().reason(), "domain": DOMAIN});
        if !self.metadata().is_empty() {
            info["metadata"] = json!(self.metadata());
        }
        let violation = self.field().map(|field| {
            json!({"@type": BAD_REQUEST, "fieldViolations": [{"field": field, "description": self.message()}]})
        });
        std::iter::once(info).chain(violation).chain(self.retry_after().map(retry::write_info)).collect()
    }

    /// Reads a peer's error. Its reason outranks `kind`, since codes are shared and have changed.
    pub(crate) fn from_details(kind: ErrorKind, message: &str, details: &Value) -> Self {
        let mut error = Self::new(kind, message);
        for detail in details.as_array().into_iter().flatten() {
            if detail["@type"] == ERROR_INFO {
                // Another domain's reason may be spelled like one of ours and mean something else.
                if detail["domain"].as_str().is_some_and(|domain| !["", DOMAIN].contains(&domain)) {
                    continue;
                }
                error.0.kind =
                    detail["reason"].as_str().and_then(ErrorKind::from_reason).unwrap_or(error.0.kind);
                for (key, value) in detail["metadata"].as_object().into_iter().flatten() {
                    error = error.with_metadata(key, value.as_str().unwrap_or_default());
                }
            } else if detail["@type"] == BAD_REQUEST {
                error.0.field = detail["fieldViolations"][0]["field"].as_str().map(|f| shortened(f.into()));
            } else if detail["@type"] == retry::RETRY_INFO {
                error.0.retry_after = retry::read_info(detail);
            }
        }
        error
    }
}

/// Control characters are escaped, so a peer's text cannot forge a log line or steer a terminal.
impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.message().chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => write!(f, "{c}"),
        })
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
