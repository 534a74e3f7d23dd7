//! 0.3's JSON as the model. Any member may be null or missing, as 0.2 servers leave them.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{STATES, WRAPPED};
use crate::{
    self as model, Content, ContextId, Data, Error, Metadata, Secret, TaskId, TaskState, Timestamp, Update,
    json::{answer, lenient},
};

/// Reads a result or an event, and whether it is marked as its stream's last.
pub(crate) fn update(json: &[u8]) -> Result<(Update, bool), Error> {
    let shape: Shape = answer(json)?;
    let update = match shape.kind() {
        "task" => Update::Task(answer::<Task>(json)?.into()),
        "message" => Update::Message(answer::<Message>(json)?.into()),
        "status-update" => {
            let StatusUpdate { task_id, context_id, status, metadata } = answer(json)?;
            Update::StatusUpdate(model::StatusUpdate { task_id, context_id, status: status.into(), metadata })
        }
        "artifact-update" => {
            let ArtifactUpdate { task_id, context_id, artifact, append, last_chunk, metadata } =
                answer(json)?;
            let artifact = artifact.into();
            Update::ArtifactUpdate(model::ArtifactUpdate {
                task_id,
                context_id,
                artifact,
                append,
                last_chunk,
                metadata,
            })
        }
        _ => return Err(Error::invalid_response("the answer is not valid A2A at `kind`")),
    };
    Ok((update, shape.r#final))
}

lenient! {
    struct Shape {
        kind: Option<String>,
        id: Option<IgnoredAny>,
        status: Option<IgnoredAny>,
        artifact: Option<IgnoredAny>,
        parts: Option<IgnoredAny>,
        r#final: bool,
    }

    struct Task {
        id: TaskId,
        context_id: ContextId,
        status: Status,
        artifacts: Vec<Artifact>,
        history: Vec<Message>,
        metadata: Metadata,
    }

    struct Status { state: State, message: Option<Message>, timestamp: Moment, }

    struct StatusUpdate { task_id: TaskId, context_id: ContextId, status: Status, metadata: Metadata, }

    struct ArtifactUpdate {
        task_id: TaskId,
        context_id: ContextId,
        artifact: Artifact,
        append: bool,
        last_chunk: bool,
        metadata: Metadata,
    }

    struct Artifact {
        artifact_id: String,
        parts: Vec<Part>,
        name: String,
        description: String,
        metadata: Metadata,
        extensions: Vec<String>,
    }

    struct Message {
        message_id: String,
        role: Role,
        parts: Vec<Part>,
        context_id: String,
        task_id: String,
        metadata: Metadata,
        extensions: Vec<String>,
        reference_task_ids: Vec<TaskId>,
    }

    struct PartMembers {
        kind: Option<String>,
        text: Option<String>,
        file: Option<File>,
        data: Option<Object>,
        metadata: Metadata,
    }

    struct File { bytes: Option<String>, uri: Option<String>, name: String, mime_type: String, }

    struct SendParams { message: Message, configuration: Configuration, metadata: Metadata, }

    struct Configuration {
        accepted_output_modes: Vec<String>,
        blocking: Option<bool>,
        history_length: Option<i32>,
        push_notification_config: Option<Webhook>,
    }

    struct PushConfig { task_id: String, push_notification_config: Webhook, }

    struct Webhook { url: String, id: String, token: Secret, authentication: Option<Authentication>, }

    struct Authentication { schemes: Vec<String>, credentials: Secret, }

    struct ConfigName { id: TaskId, push_notification_config_id: String, }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct Role(model::Role);

#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct State(TaskState);

#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct Moment(Option<Timestamp>);

#[derive(Deserialize)]
#[serde(try_from = "PartMembers")]
struct Part(model::Part);

impl Shape {
    /// Early servers leave `kind` out.
    fn kind(&self) -> &str {
        match self {
            Self { kind: Some(kind), .. } => kind,
            Self { artifact: Some(_), .. } => "artifact-update",
            Self { status: Some(_), id: Some(_), .. } => "task",
            Self { status: Some(_), .. } => "status-update",
            Self { parts: Some(_), .. } => "message",
            _ => "",
        }
    }
}

impl TryFrom<String> for Role {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match name.as_str() {
            "user" => Ok(Self(model::Role::User)),
            "agent" => Ok(Self(model::Role::Agent)),
            _ => Err("expected user or agent"),
        }
    }
}

impl TryFrom<String> for State {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        STATES.iter().find(|(_, known)| *known == name).map(|(state, _)| Self(*state)).ok_or("no such state")
    }
}

impl TryFrom<String> for Moment {
    type Error = serde_json::Error;

    /// A time without a zone is taken as UTC.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() {
            return Ok(Self(None));
        }
        serde_json::from_value(json!(text)).or_else(|_| serde_json::from_value(json!(text + "Z"))).map(Self)
    }
}

/// Data that is an object, as 0.3 demands.
#[derive(Deserialize)]
#[serde(try_from = "Data")]
struct Object(Data);

impl TryFrom<Data> for Object {
    type Error = &'static str;

    fn try_from(data: Data) -> Result<Self, Self::Error> {
        if data.is_object() { Ok(Self(data)) } else { Err("expected an object") }
    }
}

impl TryFrom<PartMembers> for Part {
    type Error = &'static str;

    fn try_from(
        PartMembers { kind, text, file, data, mut metadata }: PartMembers,
    ) -> Result<Self, Self::Error> {
        let part = match (kind.as_deref(), text, file, data) {
            (Some("text") | None, Some(text), None, None) => text.into(),
            (Some("file") | None, None, Some(File { bytes, uri, name, mime_type }), None) => {
                let part: model::Part = serde_json::from_value(json!({"raw": bytes, "url": uri}))
                    .map_err(|_| "a file has either bytes, in base64, or a uri")?;
                part.with_file(name, mime_type)
            }
            (Some("data") | None, None, None, Some(Object(data))) => {
                let is_wrapped = metadata.get(WRAPPED) == Some(&Value::Bool(true));
                let inner = if is_wrapped { data.member("value") } else { None };
                if inner.is_some() {
                    metadata.remove(WRAPPED);
                }
                model::Part::new(Content::Data(inner.unwrap_or(data)))
            }
            _ => {
                return Err("a part has the one of text, file and data that its kind names");
            }
        };
        Ok(Self(model::Part { metadata, ..part }))
    }
}

impl From<Task> for model::Task {
    fn from(Task { id, context_id, status, artifacts, history, metadata }: Task) -> Self {
        Self {
            id,
            context_id,
            status: status.into(),
            artifacts: each(artifacts),
            history: each(history),
            metadata,
        }
    }
}

impl From<Status> for model::TaskStatus {
    fn from(Status { state, message, timestamp }: Status) -> Self {
        Self { state: state.0, message: message.map(Into::into), timestamp: timestamp.0 }
    }
}

impl From<Artifact> for model::Artifact {
    fn from(Artifact { artifact_id, parts, name, description, metadata, extensions }: Artifact) -> Self {
        Self { artifact_id, parts: each(parts), name, description, metadata, extensions }
    }
}

impl From<Part> for model::Part {
    fn from(part: Part) -> Self {
        part.0
    }
}

impl From<Message> for model::Message {
    fn from(message: Message) -> Self {
        Self {
            message_id: message.message_id,
            role: message.role.0,
            parts: each(message.parts),
            context_id: unless_empty(message.context_id),
            task_id: unless_empty(message.task_id),
            metadata: message.metadata,
            extensions: message.extensions,
            reference_task_ids: message.reference_task_ids,
        }
    }
}

impl From<SendParams> for model::SendMessage {
    fn from(SendParams { message, configuration, metadata }: SendParams) -> Self {
        let configuration = model::SendConfiguration {
            accepted_output_modes: configuration.accepted_output_modes,
            task_push_notification_config: configuration.push_notification_config.map(Into::into),
            history_length: configuration.history_length,
            return_immediately: configuration.blocking == Some(false),
        };
        Self { message: message.into(), configuration, metadata, tenant: String::new() }
    }
}

impl From<PushConfig> for model::PushConfig {
    fn from(config: PushConfig) -> Self {
        Self { task_id: unless_empty(config.task_id), ..config.push_notification_config.into() }
    }
}

impl From<Webhook> for model::PushConfig {
    fn from(Webhook { url, id, token, authentication }: Webhook) -> Self {
        let authentication = authentication.map(|Authentication { schemes, credentials }| {
            model::PushAuthentication::new(schemes.into_iter().next().unwrap_or_default(), credentials)
        });
        Self { url, id, token, authentication, ..Self::default() }
    }
}

impl From<ConfigName> for model::PushConfigName {
    fn from(name: ConfigName) -> Self {
        Self::new(name.id, name.push_notification_config_id)
    }
}

pub(super) fn each<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

fn unless_empty<T: From<String>>(id: String) -> Option<T> {
    (!id.is_empty()).then(|| id.into())
}
