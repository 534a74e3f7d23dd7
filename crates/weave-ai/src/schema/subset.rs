//! The parts of JSON Schema that providers take. What comes back is always checked against the whole schema.

use serde_json::{Map, Value, json};

use super::references::{add_note, has_type, inlined, merge, subschemas};

/// OpenAI and Anthropic refuse a tool with one of these at the top.
const NOT_AT_THE_TOP: [&str; 7] = ["oneOf", "anyOf", "allOf", "$ref", "not", "enum", "const"];
/// What the strict modes of OpenAI and Anthropic both take.
const STRICT_KEYWORDS: [&str; 8] =
    ["type", "description", "enum", "format", "properties", "required", "additionalProperties", "items"];
const FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
/// What Gemini takes besides.
const LOOSE_KEYWORDS: [&str; 5] = ["minimum", "maximum", "minItems", "maxItems", "prefixItems"];

/// One object with the members of all its alternatives. Its description states the rules that were taken out.
pub(super) fn flattened(schema: &Value) -> Value {
    if NOT_AT_THE_TOP.iter().all(|key| schema.get(key).is_none()) {
        return schema.clone();
    }
    let (schema, _) = inlined(schema);
    let (properties, required) = members_of(&schema);
    let members = schema.as_object().cloned().unwrap_or_default().into_iter();
    let (removed, mut flat): (Map<_, _>, Map<_, _>) =
        members.partition(|(key, _)| NOT_AT_THE_TOP.contains(&&**key));
    if !removed.is_empty() {
        add_note(&mut flat, &format!("It must also fit this schema: {}", Value::from(removed)));
    }
    flat.extend([("properties".into(), properties.into()), ("required".into(), required.into())]);
    flat.into()
}

/// Every member that the object may have, and the names of those that it must.
fn members_of(schema: &Value) -> (Map<String, Value>, Vec<Value>) {
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    let mut required = schema["required"].as_array().cloned().unwrap_or_default();
    for key in ["allOf", "oneOf", "anyOf"] {
        let branches: Vec<_> = schema[key].as_array().into_iter().flatten().map(members_of).collect();
        for name in branches.iter().flat_map(|(_, names)| names) {
            let is_needed = key == "allOf" || branches.iter().all(|(_, names)| names.contains(name));
            if is_needed && !required.contains(name) {
                required.push(name.clone());
            }
        }
        for name in branches.iter().flat_map(|(members, _)| members.keys()) {
            properties.entry(name).or_insert_with(|| {
                let mut forms: Vec<_> =
                    branches.iter().filter_map(|(members, _)| members.get(name)).collect();
                forms.dedup();
                if let [only] = forms[..] { only.clone() } else { json!({"anyOf": forms}) }
            });
        }
    }
    (properties, required)
}

/// For a provider that holds a model to a schema of closed objects whose members are all required.
///
/// `None` if that would shut out right answers, as for a map, a tuple, any value or a recursive type.
pub(crate) fn strict(schema: &Value) -> Option<Value> {
    let (mut schema, is_whole) = inlined(schema);
    (is_whole && cut(&mut schema, true) && schema["type"] == "object").then_some(schema)
}

/// With only the keywords that Gemini documents, and no references.
pub(crate) fn loose(schema: &Value) -> Value {
    let (mut schema, _) = inlined(&flattened(schema));
    cut(&mut schema, false);
    schema
}

/// Whether the result suits a strict mode, if that is asked for.
fn cut(node: &mut Value, is_strict: bool) -> bool {
    let Some(schema) = node.as_object_mut() else { return *node == false };
    let parts = schema.remove("allOf");
    parts.iter().filter_map(Value::as_array).flatten().for_each(|part| merge(schema, part.clone()));
    let mut fits = schema.remove("allOf").is_none();
    match [schema.remove("oneOf"), schema.remove("anyOf")] {
        [Some(Value::Array(mut branches)), other] | [other, Some(Value::Array(mut branches))] => {
            // Anthropic takes nothing but a description beside `anyOf`, so each branch gets the rest.
            let description = schema.remove("description");
            let shared = Value::from(std::mem::take(schema));
            branches.iter_mut().filter_map(Value::as_object_mut).for_each(|it| merge(it, shared.clone()));
            schema.extend(description.map(|text| ("description".into(), text)));
            schema.insert("anyOf".into(), branches.into());
            fits &= other.is_none();
        }
        _ => fits &= cut_keywords(schema, is_strict),
    }
    subschemas(schema).for_each(|child| fits &= cut(child, is_strict));
    fits
}

fn cut_keywords(schema: &mut Map<String, Value>, is_strict: bool) -> bool {
    if let Some(only) = schema.remove("const") {
        schema.insert("enum".into(), json!([only]));
    }
    let has_patterns = schema.contains_key("patternProperties");
    let is_open = has_patterns || schema.get("additionalProperties").is_some_and(|others| others != false);
    let mut fits = schema.contains_key("type") && !is_open && !schema.contains_key("prefixItems");
    schema.retain(|key, value| match key.as_str() {
        "format" => FORMATS.iter().any(|format| value == format),
        "enum" => value.as_array().is_some_and(|all| all.iter().all(|it| it.is_string() || it.is_number())),
        "additionalProperties" => !has_patterns,
        key => STRICT_KEYWORDS.contains(&key) || (!is_strict && LOOSE_KEYWORDS.contains(&key)),
    });
    if is_strict && has_type(schema, "object") {
        let names = schema.get("properties").and_then(Value::as_object).map(|it| Vec::from_iter(it.keys()));
        fits &= names.is_some();
        schema.extend([("required".into(), json!(names)), ("additionalProperties".into(), false.into())]);
    }
    fits
}
