//! A JSON Schema in the one form that providers take, an object's, and the check of what comes back.

mod references;
mod subset;

use jsonschema::Validator;
use serde_json::{Value, json};

pub(crate) use self::{
    references::inlined,
    subset::{loose, strict},
};

const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_PROBLEM_CHARACTERS: usize = 300;
/// The validator recurses through a recursive schema once for each level of the value.
const MAX_VALIDATION_DEPTH: usize = 1024;

pub(crate) struct ObjectSchema {
    /// Every rule, for a prompt.
    pub(crate) whole: Value,
    /// With no alternatives at the top, for a tool.
    pub(crate) schema: Value,
    validator: Validator,
    /// The one member that holds the value, if that is no object.
    wrapper: Option<&'static str>,
    max_depth: Option<usize>,
}

impl ObjectSchema {
    /// References to other documents are not followed, so a schema with one is an error.
    pub(crate) fn new(schema: Value, wrapper: &'static str) -> Result<Self, String> {
        if schema.to_string().len() > MAX_SCHEMA_BYTES {
            return Err("its schema is over 64 KiB".into());
        }
        let unfit = "its schema's references lead outside it, or make it too large";
        let extent = references::measure(&schema).ok_or(unfit)?;
        let validator = jsonschema::validator_for(&schema).map_err(|error| shortened(&error.to_string()))?;
        let (mut whole, definitions) = references::gathered(&schema).ok_or(unfit)?;
        let wrapper = (schema["type"] != "object").then_some(wrapper);
        if let Some(member) = wrapper {
            whole = json!({"type": "object", "properties": {member: whole}, "required": [member]});
        }
        if whole["properties"].is_null() {
            whole["properties"] = json!({});
        }
        if !definitions.is_empty() {
            whole["$defs"] = definitions.into();
        }
        let max_depth = extent.is_recursive.then(|| MAX_VALIDATION_DEPTH / extent.depth);
        Ok(Self { schema: subset::flattened(&whole), whole, validator, wrapper, max_depth })
    }

    pub(crate) fn has_members(&self) -> bool {
        self.schema["properties"].as_object().is_some_and(|members| !members.is_empty())
    }

    /// The value that was meant, or what is wrong with it. That quotes none of its values.
    pub(crate) fn unwrap(&self, mut given: Value) -> Result<Value, String> {
        let mut place = String::new();
        if let Some(member) = self.wrapper {
            let missing = || format!("\"{member}\" is a required property");
            given = given.get_mut(member).ok_or_else(missing)?.take();
            place = format!("/{member}");
        }
        self.check_at(place, &given).map(|()| given)
    }

    /// The same for a value that has no wrapper.
    #[cfg(feature = "mcp")]
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        self.check_at(String::new(), value)
    }

    fn check_at(&self, mut place: String, value: &Value) -> Result<(), String> {
        if let Some(limit) = self.max_depth.filter(|limit| depth(value) > *limit) {
            return Err(format!("it is nested more than {limit} levels deep"));
        }
        self.validator.validate(value).map_err(|error| {
            place += &error.instance_path().to_string();
            let place = if place.is_empty() { place } else { format!(" at {place}") };
            shortened(&format!("{}{place}", error.masked()))
        })
    }
}

fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(members) => members.values().map(depth).max(),
        _ => None,
    };
    deepest.map_or(0, |below| below + 1)
}

fn shortened(problem: &str) -> String {
    problem.chars().take(MAX_PROBLEM_CHARACTERS).collect()
}
