//! How far a call has come, and the results that say so.

use std::{fmt, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use tokio::sync::mpsc;
use weave_agent::{
    CallError,
    a2a::{Content, Error, ErrorKind, Part, Reply, Task, TaskId, TaskState, TaskStatus},
    awaits_renewal,
};
use weave_id::SpiffeId;
use weave_tasks::{awaits_person, fingerprint};

use crate::mcp::{
    MAX_MESSAGE_BYTES,
    message::{INTERNAL_ERROR, INVALID_PARAMS, Progress, RpcError},
};

pub(in crate::mcp) const AT_WORK: &str = "the call is at work";
const MAX_TEXT_CHARACTERS: usize = 8192;

/// A request's result, or its error.
pub(in crate::mcp) type Answer = Result<Box<RawValue>, RpcError>;

#[derive(Clone)]
pub(in crate::mcp) enum Outcome {
    Over(Answer),
    Canceled(String),
    /// Nothing was sent, for this reason. The same call can be tried again.
    Unsent(String),
    /// It goes on at a peer, and we have stopped waiting for this reason.
    Open(PeerTask, String),
    Question(PeerTask, Question),
}

/// How long one try at a call waits, and who hears of it meanwhile.
#[derive(Clone)]
pub(in crate::mcp) struct Wait {
    pub(in crate::mcp) for_person: Duration,
    /// For a peer's task that is at work. With none, it is followed to its end.
    pub(in crate::mcp) for_work: Option<Duration>,
    pub(in crate::mcp) progress: Option<mpsc::Sender<Progress>>,
}

#[derive(Clone)]
pub(in crate::mcp) struct PeerCall {
    pub(super) agent: SpiffeId,
    pub(super) capability: String,
    pub(super) input: Value,
}

/// The task that a call has started.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::mcp) struct PeerTask {
    pub(in crate::mcp) agent: SpiffeId,
    pub(super) task: TaskId,
    /// The [digest](super::signer::Signer::digest) of that call.
    pub(in crate::mcp) call: String,
}

#[derive(Clone)]
pub(in crate::mcp) struct Question {
    /// Differs for each question of a task.
    pub(in crate::mcp) id: String,
    pub(in crate::mcp) text: String,
}

impl Outcome {
    pub(super) fn of(at: &PeerTask, task: Task) -> Self {
        let status = &task.status;
        match status.state {
            TaskState::Completed => {
                Self::with_media(&task.answer()).unwrap_or_else(|| Self::output(task.output()))
            }
            TaskState::Canceled => Self::Canceled(CallError::Failed(Box::new(task)).to_string()),
            state if state.is_terminal() => Self::error(&CallError::Failed(Box::new(task))),
            TaskState::InputRequired => {
                Self::Question(at.clone(), Question { id: question_id(&task), text: text_of(status) })
            }
            _ if awaits_renewal(status) => {
                Self::Open(at.clone(), "the call waits for fresh credentials".into())
            }
            _ if awaits_person(status) => Self::Open(at.clone(), "the call waits for approval".into()),
            _ => Self::Open(at.clone(), AT_WORK.into()),
        }
    }

    pub(super) fn output(output: Value) -> Self {
        let text = |text: String| json!([{"type": "text", "text": text}]);
        Self::result(&match output {
            Value::String(output) => json!({"content": text(output), "isError": false}),
            Value::Object(_) => {
                json!({"content": text(output.to_string()), "structuredContent": output, "isError": false})
            }
            _ => json!({"content": text(output.to_string()), "isError": false}),
        })
    }

    /// `None` unless a part is a picture or a sound, which a client could not use as text.
    fn with_media(parts: &[Part]) -> Option<Self> {
        let media = |part: &Part| {
            let kind = part.media_type.split('/').next().filter(|kind| matches!(*kind, "image" | "audio"))?;
            let Content::Raw(bytes) = &part.content else { return None };
            Some(json!({"type": kind, "mimeType": part.media_type, "data": BASE64_STANDARD.encode(bytes)}))
        };
        let blocks = Vec::from_iter(parts.iter().map(media));
        blocks.iter().any(Option::is_some).then(|| {
            let text_of = |part: &Part| match part.text() {
                Some(text) => text.to_owned(),
                None => part.data().unwrap_or_else(|| json!(part)).to_string(),
            };
            let block = |(block, part): (Option<Value>, _)| block.unwrap_or_else(|| json!({"type": "text", "text": text_of(part)}));
            let mut result = json!({"content": Value::from_iter(blocks.into_iter().zip(parts).map(block)), "isError": false});
            if let Some(data @ Value::Object(_)) = parts.iter().find_map(Part::data) {
                result["structuredContent"] = data;
            }
            Self::result(&result)
        })
    }

    fn result(result: &Value) -> Self {
        let result = raw(result);
        Self::Over(Ok(match result.get().len() {
            ..=MAX_MESSAGE_BYTES => result,
            size => tool_error(format!("the call was made, but its result of {size} bytes is over 4 MiB")),
        }))
    }

    pub(in crate::mcp) fn failed(error: &Error) -> Self {
        Self::error(&error.clone().into())
    }

    pub(super) fn error(error: &CallError) -> Self {
        Self::Over(Ok(tool_error(describe(error))))
    }

    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Over(_) | Self::Canceled(_))
    }
}

impl PeerCall {
    pub(super) fn name(&self) -> String {
        canonical(json!([self.agent, self.capability, self.input]))
    }
}

impl fmt::Display for PeerTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it goes on as task {} at {}", self.task, self.agent)
    }
}

impl Question {
    /// The result for a client that cannot put it to anybody.
    pub(in crate::mcp) fn unasked(&self, at: &PeerTask) -> Box<RawValue> {
        tool_error(format!("the task is {}: {:?}; {at}", TaskState::InputRequired, self.text))
    }
}

pub(in crate::mcp) fn raw(result: &Value) -> Box<RawValue> {
    to_raw_value(result).unwrap_or_default()
}

pub(in crate::mcp) fn tool_error(text: impl AsRef<str>) -> Box<RawValue> {
    let text: String = text.as_ref().chars().take(2 * MAX_TEXT_CHARACTERS).collect();
    raw(&json!({"content": [{"type": "text", "text": text}], "isError": true}))
}

/// For a request about a task, or one that the store has failed.
pub(in crate::mcp) fn rpc_error(error: Error) -> RpcError {
    match error.kind() {
        ErrorKind::TaskNotFound => RpcError::new(INVALID_PARAMS, "there is no such task"),
        _ => RpcError::new(INTERNAL_ERROR, describe(&error.into())),
    }
}

/// The client may be far from the operator, so addresses go only to the log.
pub(super) fn describe(error: &CallError) -> String {
    match error {
        CallError::Unreachable(cause) if cause.kind() != ErrorKind::Unavailable => {
            tracing::info!(%cause, "a call of a peer failed");
            match cause.kind() {
                ErrorKind::ConnectionLost => "the connection to the agent was lost; it may have acted".into(),
                _ => "the agent could not be reached".into(),
            }
        }
        CallError::TimedOut(_) => {
            format!("{error}; its task is being canceled, and may have done part of its work")
        }
        _ => error.to_string(),
    }
}

/// Numbers stay as they are written: RFC 8785 would take two large ones for the same.
pub(super) fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

pub(super) fn question_id(task: &Task) -> String {
    let message = task.status.message.as_ref().map(|message| &message.message_id);
    fingerprint(&json!([task.id, message, task.status.timestamp]))
}

pub(super) fn text_of(status: &TaskStatus) -> String {
    let text = match status.message.clone().map(|message| Reply::Message(message).output()) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text,
        Some(data) => data.to_string(),
    };
    text.chars().take(MAX_TEXT_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_picture_is_image_content_beside_the_other_parts() {
        let mut picture = Part::new(Content::Raw("hi".into()));
        picture.media_type = "image/png".into();
        let words = Part::new(Content::Text("a cat".into()));
        assert!(Outcome::with_media(std::slice::from_ref(&words)).is_none());
        let Some(Outcome::Over(Ok(result))) = Outcome::with_media(&[words, picture]) else {
            panic!("no result")
        };
        let content = json!([{"type": "text", "text": "a cat"}, {"type": "image", "mimeType": "image/png", "data": "aGk="}]);
        assert_eq!(json!(result)["content"], content);
    }
}
