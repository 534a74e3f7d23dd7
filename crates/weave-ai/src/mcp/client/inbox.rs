//! What both transports make of the messages that a server sends.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use http::HeaderMap;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::sync::mpsc;

use crate::{
    AiError, AiErrorKind,
    mask::Mask,
    mcp::{
        MAX_MESSAGE_BYTES,
        content::masked,
        message::{self, METHOD_NOT_FOUND, Message, Progress, RpcError},
    },
};

const MAX_TEXT_CHARACTERS: usize = 1024;

/// The state of one session that the server's messages change.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) server: String,
    /// How often the server has said that its tools have changed.
    pub(super) list_changes: Arc<AtomicU64>,
    is_closed: AtomicBool,
}

pub(super) struct Request<'a> {
    /// Also its progress token.
    pub(super) id: u64,
    pub(super) json: Vec<u8>,
    /// Those that only this request has.
    pub(super) headers: HeaderMap,
    pub(super) progress: Option<&'a mpsc::Sender<Progress>>,
    /// MCP forbids canceling the handshake.
    pub(super) is_cancelable: bool,
}

/// A result, with secrets masked.
pub(super) type Answer = Result<Box<RawValue>, Failure>;

pub(super) enum Failure {
    /// The session is gone, and the request has not run. It may be sent again.
    Lost(AiError),
    Other(AiError),
}

/// What a message means to the transport.
pub(super) enum Incoming {
    /// With the ID of its request, if that could be one of ours.
    Answer(Option<u64>, Answer),
    Progress(u64, Progress),
    /// Our answer to a request of the server's, which is to be sent.
    Reply(Vec<u8>),
    Nothing,
}

#[derive(Deserialize)]
struct ProgressToken {
    #[serde(rename = "progressToken")]
    request: u64,
}

impl Inbox {
    pub(super) fn new(server: &str) -> Arc<Self> {
        Arc::new(Self { server: server.into(), ..Self::default() })
    }

    /// The next use then opens a new session.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// `None` if it is no message.
    pub(super) fn read(&self, json: &[u8], mask: &Mask) -> Option<Incoming> {
        let message = Message::parse(json).ok()?;
        Some(match (message.method.as_deref(), message.id) {
            (None, id) => {
                let answer = match (message.error, message.result) {
                    (Some(error), _) => Err(refusal(&error, mask)),
                    (None, Some(result)) => masked(result, mask).ok_or_else(|| self.malformed()),
                    (None, None) => Err(self.malformed()),
                };
                let id = id.and_then(|id| id.get().trim_matches('"').parse().ok());
                Incoming::Answer(id, answer.map_err(Failure::Other))
            }
            (Some("ping"), Some(id)) => Incoming::Reply(message::response(id, &json!({}))),
            (Some(_), Some(id)) => {
                let refusal =
                    RpcError::new(METHOD_NOT_FOUND, "this client offers no sampling, elicitation or roots");
                Incoming::Reply(message::error_response(Some(id), &refusal))
            }
            (Some("notifications/tools/list_changed"), None) => {
                self.list_changes.fetch_add(1, Relaxed);
                Incoming::Nothing
            }
            (Some("notifications/progress"), None) => {
                message.params.and_then(|params| progress(params, mask)).unwrap_or(Incoming::Nothing)
            }
            (Some(_), None) => Incoming::Nothing,
        })
    }

    pub(super) fn malformed(&self) -> AiError {
        AiError::bad_output(format!("the answer of the tool server `{}` is not valid MCP", self.server))
    }

    pub(super) fn too_large(&self) -> AiError {
        let problem =
            format!("a message of the tool server `{}` is over {} MiB", self.server, MAX_MESSAGE_BYTES >> 20);
        AiError::new(AiErrorKind::TooLarge, problem)
    }
}

pub(super) fn no_answer(server: &str) -> AiError {
    AiError::new(AiErrorKind::Unavailable, format!("the tool server `{server}` gave no answer"))
}

pub(super) fn refusal(error: &RpcError, mask: &Mask) -> AiError {
    AiError::new(AiErrorKind::Failed, shortened(&error.message, mask))
}

pub(super) fn cancellation(id: u64) -> Vec<u8> {
    message::notification("notifications/cancelled", &json!({"requestId": id}))
}

fn progress(params: &RawValue, mask: &Mask) -> Option<Incoming> {
    let token: ProgressToken = serde_json::from_str(params.get()).ok()?;
    let mut progress: Progress = serde_json::from_str(params.get()).ok()?;
    progress.message = progress.message.map(|text| shortened(&text, mask));
    Some(Incoming::Progress(token.request, progress))
}

fn shortened(text: &str, mask: &Mask) -> String {
    mask.text(text).chars().take(MAX_TEXT_CHARACTERS).collect()
}

impl From<AiError> for Failure {
    fn from(error: AiError) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for AiError {
    fn from((Failure::Lost(error) | Failure::Other(error)): Failure) -> Self {
        error
    }
}
