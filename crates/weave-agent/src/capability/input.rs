//! From a message to a handler's input. Policy and the handler both get the one value made here.

use jsonschema::{Validator, error::ValidationErrorKind, paths::LocationSegment};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use weave_a2a::{Content, Error, ErrorKind, Message, Part};

/// The input of a capability that needs none.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct NoInput {}

pub(super) fn arguments(schema: &Value, message: &Message) -> Value {
    let has_text = || message.parts.iter().any(|part| part.text().is_some());
    match schema["type"].as_str() {
        Some("string") if has_text() || message.data().is_none() => message.text().into(),
        // Chat clients can send only text, and a capability with no required member does not mind.
        Some("object") => message.data().filter(|data| !data.is_null()).unwrap_or_else(|| json!({})),
        Some("null") => Value::Null,
        _ => message.value(),
    }
}

/// A file of a type that the capability does not declare would be dropped unread. With no declared type, any passes.
pub(super) fn check_files(modes: &[String], message: &Message) -> Result<(), Error> {
    let takes = |media_type: &str| {
        let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let covers =
            |mode: &str| mode.strip_suffix('*').map_or(mode == essence, |family| essence.starts_with(family));
        modes.is_empty() || modes.iter().any(|mode| mode == "*/*" || covers(&mode.to_ascii_lowercase()))
    };
    let is_file = |part: &Part| matches!(part.content, Content::Raw(_) | Content::Url(_));
    match message.parts.iter().position(|part| is_file(part) && !takes(&part.media_type)) {
        Some(index) => {
            let problem = format!(
                "message.parts[{index}] is not of a type that the capability takes: {}",
                modes.join(", ")
            );
            Err(Error::new(ErrorKind::ContentTypeNotSupported, problem))
        }
        None => Ok(()),
    }
}

/// Serde alone would read `[1, 2]` as a struct, behind the back of a policy that looks at its members.
pub(super) fn check(schema: &Validator, arguments: &Value) -> Result<(), Error> {
    schema.validate(arguments).map_err(|error| {
        let mut field = String::from("input");
        for segment in error.instance_path() {
            field += &match segment {
                LocationSegment::Property(name) => format!(".{name}"),
                LocationSegment::Index(index) => format!("[{index}]"),
            };
        }
        match error.kind() {
            ValidationErrorKind::Required { property: Value::String(name) } => {
                Error::invalid_field(format!("{field}.{name}"), "is required")
            }
            _ => Error::invalid_field(field, error.masked().to_string()),
        }
    })
}

pub(super) fn parse<I: DeserializeOwned>(arguments: &Value) -> Result<I, Error> {
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        let field = match error.path().iter().len() {
            0 => "input".to_owned(),
            _ => format!("input.{}", error.path()),
        };
        Error::invalid_field(field, error.inner().to_string())
    })
}
