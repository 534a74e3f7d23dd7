//! The JSON Schema of the configuration, derived from the types that read it.

use std::borrow::Cow;

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::RecursiveTransform,
};
use serde_json::{Value, json};

use super::{
    Config,
    sections::Sections,
    value::{Count, Lifetime, MAX_SECONDS, Parsed, Seconds},
};

impl Config {
    /// A JSON Schema (draft 7) of the file, for editors.
    ///
    /// It knows each key and its values. Rules that span keys are checked only by reading the file.
    pub fn json_schema() -> Value {
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        let generator = settings.with_transform(RecursiveTransform(allow_empty_sections)).into_generator();
        let mut schema = generator.into_root_schema_for::<Sections>().to_value();
        schema["title"] = "Weave configuration".into();
        schema["type"] = "object".into();
        schema["required"] = json!(["agent"]);
        schema["properties"]["agent"]["type"] = "object".into();
        schema["properties"]["agent"]["required"] = json!(["name", "trust_domain"]);
        schema
    }
}

/// The reader takes a section whose keys were all commented out.
fn allow_empty_sections(schema: &mut Schema) {
    if schema.get("type").is_some_and(|kind| kind == "object") && schema.get("required").is_none() {
        schema.insert("type".into(), json!(["object", "null"]));
    }
}

/// One of `words`. An editor offers them as they are, and accepts them in any case.
pub(super) fn one_of(words: &[&str]) -> Schema {
    let any_case = |character: char| match character {
        'a'..='z' => format!("[{character}{}]", character.to_ascii_uppercase()),
        '.' => "\\.".to_owned(),
        _ => character.to_string(),
    };
    let spellings: Vec<String> = words.iter().map(|word| word.chars().map(any_case).collect()).collect();
    let numbers = words.iter().filter_map(|word| word.parse::<f64>().ok()).map(Value::from);
    let offered: Vec<Value> = words.iter().copied().map(Value::from).chain(numbers).collect();
    json_schema!({
        "anyOf": [{"enum": offered}, {"type": "string", "pattern": format!("^({})$", spellings.join("|"))}],
    })
}

macro_rules! described {
    ($([$($generics:tt)*] $name:ty => $schema:expr;)+) => {$(
        impl<$($generics)*> JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )+};
}

described! {
    [const MIN: u32, const MAX: u32] Count<MIN, MAX> =>
        json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX});
    [const MIN: u32] Seconds<MIN> =>
        json_schema!({"type": "number", "minimum": f64::from(MIN) / 1000.0, "maximum": MAX_SECONDS});
    [] Lifetime =>
        json_schema!({"anyOf": [{"type": "number", "minimum": 1, "maximum": MAX_SECONDS}, one_of(&["forever"])]});
    [T] Parsed<T> => json_schema!({"type": "string"});
    [] Mode => one_of(&["strict", "permissive", "disabled"]);
    [] Rule => rule();
}

/// Stands for [`weave_authz::Mode`], whose crate knows no schemas.
pub(super) enum Mode {}

/// Stands for [`weave_authz::Rule`] likewise.
pub(super) enum Rule {}

fn rule() -> Schema {
    let list = |description| json!({"description": description, "type": "array", "items": {"type": "string"}, "minItems": 1});
    json_schema!({
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "effect": {"description": "A deny rule wins. Default: allow.", "allOf": [one_of(&["allow", "deny"])]},
            "callers": list("Only calls from these peer patterns. An allow rule must have them."),
            "callees": list("Only calls to these peer patterns."),
            "actions": list("Only these capabilities or other actions, by exact name."),
            "operations": list("Only these operations, such as SendMessage. One that your program adds is custom:NAME."),
            "direction": {"description": "Only at this end of a call.", "anyOf": [one_of(&["inbound", "outbound"]), {"type": "null"}]},
            "reason": {"description": "Stated when this rule decides.", "type": ["string", "null"]},
        },
    })
}
