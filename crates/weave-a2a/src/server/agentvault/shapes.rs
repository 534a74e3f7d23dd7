//! The dialect's JSON. Its client drops an event that lacks a required member, so all are always written.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::Uri;
use serde_json::{Value, json};

use crate::{
    Artifact, Content, Error, ErrorKind, Message, Metadata, Part, Role, SendMessage, Task, TaskId, TaskState,
    TaskStatus, Timestamp, Update,
    json::{lenient, object, parameters},
    sse,
    wire::JSON,
};

lenient! {
    struct SendParams { id: Option<TaskId>, message: SentMessage, webhook_url: Option<String>, }

    struct SentMessage { role: String, parts: Vec<SentPart>, metadata: Metadata, }

    struct SentPart { r#type: String, content: Value, url: Option<String>, media_type: String, filename: String, }
}

pub(super) fn read_send(params: &str) -> Result<SendMessage, Error> {
    let SendParams { id, message, webhook_url } = parameters(params)?;
    if webhook_url.is_some() {
        return Err(Error::new(
            ErrorKind::PushNotificationNotSupported,
            "webhookUrl is not offered; subscribe",
        ));
    }
    if message.role != "user" {
        return Err(Error::invalid_field("message.role", "must be user"));
    }
    let parts = message.parts.into_iter().enumerate().map(read_part).collect::<Result<_, _>>()?;
    Ok(Message { parts, task_id: id, metadata: message.metadata, ..Message::user("") }.into())
}

pub(super) fn task(task: &Task) -> Value {
    let updated = task.status.timestamp.unwrap_or_else(Timestamp::now);
    object! {
        "id": task.id,
        "state": state(task.status.state),
        // A2A keeps no time of creation.
        "createdAt": updated,
        "updatedAt": updated,
        "messages": task.history.iter().filter_map(message).collect::<Value>(),
        "artifacts": task.artifacts.iter().map(artifact).collect::<Value>();
        "metadata": task.metadata,
    }
}

/// The framed events that tell of one update.
pub(super) fn events(task: &TaskId, update: &Update) -> Bytes {
    let event = |name, timestamp: Option<Timestamp>, mut data: Value| {
        data["taskId"] = json!(task);
        data["timestamp"] = json!(timestamp.unwrap_or_else(Timestamp::now));
        sse::named(name, data.to_string().as_bytes())
    };
    let said = |text: &Message, at| Some(event("task_message", at, json!({"message": message(text)?})));
    let made = |result: Value| event("task_artifact", None, json!({"artifact": result}));
    // The message goes first, since a client may leave on seeing the state.
    let entered = |status: &TaskStatus| {
        let reason = (state(status.state) == "FAILED").then(|| status.text());
        let data = object! { "state": state(status.state); "message": reason, };
        let message = status.message.as_ref().and_then(|text| said(text, status.timestamp));
        message.into_iter().chain([event("task_status", status.timestamp, data)])
    };
    let frames: Vec<Bytes> = match update {
        Update::Task(task) => {
            task.artifacts.iter().map(artifact).map(made).chain(entered(&task.status)).collect()
        }
        Update::Message(text) => said(text, None).into_iter().collect(),
        Update::StatusUpdate(update) => entered(&update.status).collect(),
        Update::ArtifactUpdate(update) => {
            let mut chunk = artifact(&update.artifact);
            if update.append {
                chunk["metadata"]["append"] = true.into();
            }
            vec![made(chunk)]
        }
    };
    frames.concat().into()
}

pub(super) fn error_event(error: &Error) -> Bytes {
    let data =
        json!({"error": error.kind().reason(), "message": error.message(), "details": error.details()});
    sse::named("error", data.to_string().as_bytes())
}

fn read_part((index, part): (usize, SentPart)) -> Result<Part, Error> {
    let content = match (part.r#type.as_str(), part.content, part.url) {
        ("text", Value::String(text), _) => Content::Text(text),
        ("data", data @ Value::Object(_), _) => Content::Data(data.into()),
        ("file", _, Some(url)) => Content::Url(url),
        _ => {
            let problem = "expected type text with a string, data with an object, or file with a url";
            return Err(Error::invalid_field(format!("message.parts[{index}]"), problem));
        }
    };
    Ok(Part::new(content).with_file(part.filename, part.media_type))
}

fn state(state: TaskState) -> &'static str {
    match state {
        TaskState::Submitted => "SUBMITTED",
        // A task that waits for an approval goes on without another message.
        TaskState::Working | TaskState::AuthRequired | TaskState::Unspecified => "WORKING",
        TaskState::InputRequired => "INPUT_REQUIRED",
        TaskState::Completed => "COMPLETED",
        TaskState::Failed | TaskState::Rejected => "FAILED",
        TaskState::Canceled => "CANCELED",
    }
}

/// A message without parts has no form here.
fn message(message: &Message) -> Option<Value> {
    (!message.parts.is_empty()).then(|| {
        object! {
            "role": if message.role == Role::User { "user" } else { "assistant" },
            "parts": message.parts.iter().map(part).collect::<Value>();
            "metadata": message.metadata,
        }
    })
}

fn part(part: &Part) -> Value {
    let data = |content: Value| json!({"type": "data", "content": content, "mediaType": JSON});
    let file = |member: &str, content: &str| {
        object! { member: content; "filename": part.filename, "mediaType": part.media_type, }
    };
    match &part.content {
        Content::Text(text) => json!({"type": "text", "content": text}),
        Content::Data(object) if object.is_object() => data(object.to_value()),
        Content::Data(other) => data(json!({"value": other})),
        Content::Url(url) if is_http(url) => {
            object! { "type": "file", "url": url; "filename": part.filename, "mediaType": part.media_type, }
        }
        Content::Url(url) => data(file("url", url)),
        Content::Raw(bytes) => data(file("bytes", &STANDARD.encode(bytes))),
    }
}

/// An artifact here has one content or one URL. Any other mix of parts becomes a list of them.
fn artifact(artifact: &Artifact) -> Value {
    let (kind, member, content, media_type) = match artifact.parts.as_slice() {
        parts if parts.iter().all(|part| part.text().is_some()) => {
            ("text", "content", artifact.text().into(), "text/plain")
        }
        [Part { content: Content::Data(data), .. }] => ("data", "content", data.to_value(), JSON),
        [Part { content: Content::Url(url), media_type, .. }] if is_http(url) => {
            ("file", "url", json!(url), media_type.as_str())
        }
        parts => ("parts", "content", parts.iter().map(part).collect(), JSON),
    };
    object! {
        "id": artifact.artifact_id, "type": kind, member: content;
        "mediaType": media_type, "metadata": artifact.metadata,
    }
}

fn is_http(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")))
}
