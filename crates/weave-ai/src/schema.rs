//! A JSON Schema in the one form that providers take, an object's, and the check of what comes back.

use jsonschema::Validator;
use serde_json::{Map, Value, json};

const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_PROBLEM_CHARACTERS: usize = 300;
/// References can make a small schema cost as much as an enormous one.
const MAX_EXPANDED_NODES: usize = 100_000;
const MAX_EXPANDED_DEPTH: usize = 128;

pub(crate) struct ObjectSchema {
    pub(crate) schema: Value,
    validator: Validator,
    /// The one member that holds the value, if that is no object.
    wrapper: Option<&'static str>,
}

impl ObjectSchema {
    /// References to other documents are not followed, so a schema with one is an error.
    pub(crate) fn new(mut schema: Value, wrapper: &'static str) -> Result<Self, String> {
        if schema.to_string().len() > MAX_SCHEMA_BYTES {
            return Err("its schema is over 64 KiB".into());
        }
        let wrapper = (schema["type"] != "object").then_some(wrapper);
        if let Some(member) = wrapper {
            let mut take = |key| Some((String::from(key), schema.as_object_mut()?.remove(key)?));
            let mut outer: Map<_, _> =
                ["$schema", "$defs", "definitions"].into_iter().filter_map(&mut take).collect();
            outer.insert("type".into(), "object".into());
            outer.insert("properties".into(), json!({member: schema}));
            outer.insert("required".into(), json!([member]));
            schema = outer.into();
        }
        if !fits_expanded(&schema, &schema, &mut Vec::new(), &mut { MAX_EXPANDED_NODES }) {
            return Err("its schema's references lead outside it, or make it too large".into());
        }
        let validator = jsonschema::validator_for(&schema).map_err(|error| shortened(&error.to_string()))?;
        if let Some(members) = schema.as_object_mut() {
            members.remove("$schema");
            members.entry("properties").or_insert_with(|| json!({}));
        }
        Ok(Self { schema, validator, wrapper })
    }

    pub(crate) fn has_members(&self) -> bool {
        self.schema["properties"].as_object().is_some_and(|members| !members.is_empty())
    }

    /// The value that was meant, or what is wrong with it. That quotes none of its values.
    pub(crate) fn unwrap(&self, mut given: Value) -> Result<Value, String> {
        if let Err(error) = self.validator.validate(&given) {
            let place = error.instance_path().to_string();
            let place = if place.is_empty() { place } else { format!(" at {place}") };
            return Err(shortened(&format!("{}{place}", error.masked())));
        }
        Ok(match self.wrapper {
            Some(member) => given[member].take(),
            None => given,
        })
    }
}

/// Walks the schema with each local reference followed, but never into one that is being followed.
fn fits_expanded<'a>(node: &'a Value, root: &'a Value, within: &mut Vec<&'a str>, room: &mut usize) -> bool {
    let Some(left) = room.checked_sub(1).filter(|_| within.len() <= MAX_EXPANDED_DEPTH) else { return false };
    *room = left;
    match node {
        Value::Array(items) => items.iter().all(|item| fits_expanded(item, root, within, room)),
        Value::Object(members) => members.iter().all(|(key, member)| match (key.as_str(), member.as_str()) {
            ("$defs" | "definitions", _) if std::ptr::eq(node, root) => true,
            ("$ref", Some(reference)) if within.contains(&reference) => true,
            ("$ref", Some(reference)) => {
                let Some(target) = reference.strip_prefix('#').and_then(|path| root.pointer(path)) else {
                    return false;
                };
                within.push(reference);
                let fits = fits_expanded(target, root, within, room);
                within.pop();
                fits
            }
            ("$dynamicRef" | "$recursiveRef", Some(_)) => false,
            _ => fits_expanded(member, root, within, room),
        }),
        _ => true,
    }
}

fn shortened(problem: &str) -> String {
    problem.chars().take(MAX_PROBLEM_CHARACTERS).collect()
}
