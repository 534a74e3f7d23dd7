//! From a message to a handler's input. Policy and the handler both get the one value made here.

use jsonschema::{Validator, error::ValidationErrorKind, paths::LocationSegment};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use weave_a2a::{Content, Error, ErrorKind, Message};
use weave_authz::Arguments;
use weave_guard::arguments_of;

/// The input of a capability that needs none.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct NoInput {}

const TEXT: &str = "text/plain";
const JSON: &str = "application/json";

/// Where in a message the input is.
#[derive(PartialEq)]
enum Source {
    Text,
    FirstData,
    Nowhere,
}

pub(super) fn arguments(schema: &Value, message: &Message) -> Arguments {
    let input = match source(schema, message) {
        Source::Text => Value::from(message.text()).into(),
        Source::FirstData if message.unparsed_data().is_some() => arguments_of(message),
        Source::FirstData | Source::Nowhere => Arguments::default(),
    };
    if input.is_null() && schema["type"] == "object" { json!({}).into() } else { input }
}

fn source(schema: &Value, message: &Message) -> Source {
    let has_text = message.parts.iter().any(|part| part.text().is_some());
    let has_data = message.parts.iter().any(|part| matches!(part.content, Content::Data(_)));
    match schema["type"].as_str() {
        Some("string") if has_text || !has_data => Source::Text,
        Some("null") => Source::Nowhere,
        Some("object") => Source::FirstData,
        _ if has_text && !has_data => Source::Text,
        _ => Source::FirstData,
    }
}

/// Refuses a part that would be dropped unread: one that is not the input, and of no type in `declared`.
///
/// A capability that declares a type beside its input's reads such parts from its message.
pub(super) fn check_parts(schema: &Value, declared: &[String], message: &Message) -> Result<(), Error> {
    let source = source(schema, message);
    let declares = |media_type: &str| declared.iter().any(|mode| mode.eq_ignore_ascii_case(media_type));
    let mut has_had_data = false;
    for (index, part) in message.parts.iter().enumerate() {
        let unread = |problem: &str| Err(Error::invalid_field(format!("message.parts[{index}]"), problem));
        match &part.content {
            // A chat client can send only text, and to a capability that takes no input it means only "run".
            Content::Text(text) => {
                if source != Source::Text
                    && !text.trim().is_empty()
                    && !declares(TEXT)
                    && !takes_nothing(schema)
                {
                    return unread(
                        "is text, which the capability would not read; send its input as one data part",
                    );
                }
            }
            Content::Data(data) => {
                let is_first = !std::mem::replace(&mut has_had_data, true);
                let is_read = if source == Source::FirstData { is_first } else { declares(JSON) };
                if !is_read && !matches!(data.json().get(), "null" | "{}") {
                    return unread(match source {
                        Source::FirstData => "is a second data part, which the capability would not read",
                        _ => "is data, which the capability would not read",
                    });
                }
            }
            _ if covers(declared, &part.media_type) => {}
            _ => {
                let taken = if declared.is_empty() { "none".into() } else { declared.join(", ") };
                let problem = format!(
                    "message.parts[{index}] is not a type of file that the capability takes: {taken}"
                );
                return Err(Error::new(ErrorKind::ContentTypeNotSupported, problem));
            }
        }
    }
    Ok(())
}

fn covers(modes: &[String], media_type: &str) -> bool {
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let covers =
        |mode: &str| mode.strip_suffix('*').map_or(mode == essence, |owned| essence.starts_with(owned));
    modes.iter().any(|mode| mode == "*/*" || covers(&mode.to_ascii_lowercase()))
}

/// Whether the schema is that of `()` or of a struct with no members.
fn takes_nothing(schema: &Value) -> bool {
    let adds_nothing = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "$schema" | "title" | "description" => true,
        "type" => value == "object" || value == "null",
        "properties" => *value == json!({}),
        "additionalProperties" => value == false,
        _ => false,
    };
    schema.as_object().is_some_and(|schema| schema.contains_key("type") && schema.iter().all(adds_nothing))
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

pub(super) fn parse<I: DeserializeOwned>(arguments: Value) -> Result<I, Error> {
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        let field = match error.path().iter().len() {
            0 => "input".to_owned(),
            _ => format!("input.{}", error.path()),
        };
        Error::invalid_field(field, error.inner().to_string())
    })
}
