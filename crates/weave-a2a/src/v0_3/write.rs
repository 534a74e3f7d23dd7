//! The model in 0.3's JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{STATES, WRAPPED};
use crate::{
    Artifact, Content, Message, Part, PushConfig, Role, SendMessage, Task, TaskStatus, Update, json::object,
};

/// `is_final` marks the status that ends its stream.
pub(crate) fn update(update: &Update, is_final: bool) -> Value {
    match update {
        Update::Task(whole) => task(whole),
        Update::Message(direct) => message(direct),
        Update::StatusUpdate(update) => object! {
            "kind": "status-update",
            "taskId": update.task_id,
            "contextId": update.context_id,
            "status": status(&update.status),
            "final": is_final;
            "metadata": update.metadata,
        },
        Update::ArtifactUpdate(update) => object! {
            "kind": "artifact-update",
            "taskId": update.task_id,
            "contextId": update.context_id,
            "artifact": artifact(&update.artifact),
            "append": update.append,
            "lastChunk": update.last_chunk;
            "metadata": update.metadata,
        },
    }
}

pub(super) fn task(task: &Task) -> Value {
    object! {
        "kind": "task", "id": task.id, "contextId": task.context_id, "status": status(&task.status);
        "artifacts": each(&task.artifacts, artifact),
        "history": each(&task.history, message),
        "metadata": task.metadata,
    }
}

pub(super) fn message(message: &Message) -> Value {
    object! {
        "kind": "message",
        "messageId": message.message_id,
        "role": if message.role == Role::User { "user" } else { "agent" },
        "parts": each(&message.parts, part);
        "contextId": message.context_id,
        "taskId": message.task_id,
        "metadata": message.metadata,
        "extensions": message.extensions,
        "referenceTaskIds": message.reference_task_ids,
    }
}

pub(super) fn send(send: &SendMessage) -> Value {
    // 0.2 requires the output modes, and 0.3 gives `blocking` no default.
    let configuration = object! {
        "acceptedOutputModes": send.configuration.accepted_output_modes,
        "blocking": !send.configuration.return_immediately;
        "historyLength": send.configuration.history_length,
        "pushNotificationConfig": send.configuration.task_push_notification_config.as_ref().map(webhook),
    };
    object! { "message": message(&send.message), "configuration": configuration; "metadata": send.metadata, }
}

pub(super) fn push_config(config: &PushConfig) -> Value {
    json!({"taskId": config.task_id.clone().unwrap_or_default(), "pushNotificationConfig": webhook(config)})
}

fn webhook(config: &PushConfig) -> Value {
    let authentication = config.authentication.as_ref().map(|authentication| {
        object! { "schemes": [&authentication.scheme]; "credentials": authentication.credentials, }
    });
    object! { "url": config.url; "id": config.id, "token": config.token, "authentication": authentication, }
}

fn status(status: &TaskStatus) -> Value {
    object! {
        "state": STATES.iter().find(|(state, _)| *state == status.state).map(|(_, name)| name);
        "message": status.message.as_ref().map(message),
        "timestamp": status.timestamp,
    }
}

fn artifact(artifact: &Artifact) -> Value {
    object! {
        "artifactId": artifact.artifact_id, "parts": each(&artifact.parts, part);
        "name": artifact.name,
        "description": artifact.description,
        "metadata": artifact.metadata,
        "extensions": artifact.extensions,
    }
}

fn part(part: &Part) -> Value {
    let file = |member: &str, content: &str| {
        object! { member: content; "name": part.filename, "mimeType": part.media_type, }
    };
    let mut metadata = part.metadata.clone();
    let (kind, content) = match &part.content {
        Content::Text(text) => ("text", json!(text)),
        Content::Raw(bytes) => ("file", file("bytes", &STANDARD.encode(bytes))),
        Content::Url(url) => ("file", file("uri", url)),
        // An object that already bears the flag would be unwrapped by its reader, so it is wrapped too.
        Content::Data(data) if data.is_object() && metadata.get(WRAPPED) != Some(&Value::Bool(true)) => {
            ("data", data.to_value())
        }
        Content::Data(data) => {
            metadata.insert(WRAPPED.into(), true.into());
            ("data", json!({"value": data}))
        }
    };
    object! { "kind": kind, kind: content; "metadata": metadata, }
}

fn each<T>(items: &[T], write: fn(&T) -> Value) -> Vec<Value> {
    items.iter().map(write).collect()
}
