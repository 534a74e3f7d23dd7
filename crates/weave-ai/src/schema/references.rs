//! A schema's `$ref`s: how far they expand, and the schema with them gathered or inlined.

use serde_json::{Map, Value, json};

use crate::provider::is_plain_name;

/// References can make a small schema cost as much as an enormous one.
const MAX_EXPANDED_NODES: usize = 100_000;
const MAX_EXPANDED_DEPTH: usize = 128;
const MAX_COPIED_BYTES: usize = 256 << 10;
const DEFINITIONS: &str = "#/$defs/";

/// The size of a schema with each reference followed, but never into one that is being followed.
#[derive(Default)]
pub(super) struct Extent {
    pub(super) depth: usize,
    pub(super) is_recursive: bool,
    nodes: usize,
    has_reference: bool,
    has_inner_id: bool,
}

/// `None` if the schema is past a limit, or if a reference does not plainly lead into it.
pub(super) fn measure(schema: &Value) -> Option<Extent> {
    let mut extent = Extent::default();
    extent.walk(schema, schema, 1, &mut Vec::new())?;
    // Below an `$id`, the validator would follow a reference to another place than this walk did.
    (!(extent.has_reference && extent.has_inner_id)).then_some(extent)
}

impl Extent {
    fn walk<'a>(
        &mut self,
        node: &'a Value,
        root: &'a Value,
        depth: usize,
        within: &mut Vec<&'a str>,
    ) -> Option<()> {
        (self.nodes, self.depth) = (self.nodes + 1, self.depth.max(depth));
        if self.nodes > MAX_EXPANDED_NODES || depth > MAX_EXPANDED_DEPTH {
            return None;
        }
        for item in node.as_array().into_iter().flatten() {
            self.walk(item, root, depth + 1, within)?;
        }
        let is_root = std::ptr::eq(node, root);
        for (key, member) in node.as_object().into_iter().flatten() {
            match (key.as_str(), member.as_str()) {
                ("$defs" | "definitions", _) if is_root => {}
                ("$ref", Some(reference)) if within.contains(&reference) => self.is_recursive = true,
                ("$ref", Some(reference)) => {
                    self.has_reference = true;
                    within.push(reference);
                    self.walk(target(root, reference)?, root, depth + 1, within)?;
                    within.pop();
                }
                ("$id", Some(id)) => self.has_inner_id |= !is_root && !id.starts_with('#'),
                ("$dynamicRef" | "$recursiveRef", Some(_)) => return None,
                _ => self.walk(member, root, depth + 1, within)?,
            }
        }
        Some(())
    }
}

/// The schema without its definitions, and all that it refers to, for a new `$defs`.
///
/// A reference to the root, or into the middle, would lead elsewhere once the schema is wrapped or flattened.
pub(super) fn gathered(schema: &Value) -> Option<(Value, Map<String, Value>)> {
    let (mut references, mut definitions, mut room) = (Vec::new(), Map::new(), MAX_COPIED_BYTES);
    let mut body = schema.clone();
    normalize(&mut body, &mut references);
    while let Some(reference) = references.get(definitions.len()).cloned() {
        let mut definition = target(schema, &reference)?.clone();
        normalize(&mut definition, &mut references);
        room = room.checked_sub(definition.to_string().len())?;
        definitions.insert(name_of(&reference, definitions.len()), definition);
    }
    Some((body, definitions))
}

fn normalize(node: &mut Value, references: &mut Vec<String>) {
    if *node == true {
        *node = json!({});
    }
    let Some(members) = node.as_object_mut() else { return };
    members.retain(|key, _| !matches!(key.as_str(), "$schema" | "$id" | "$defs" | "definitions"));
    // OpenAI refuses an array that says nothing of its items.
    if has_type(members, "array") {
        members.entry("items").or_insert_with(|| json!({}));
    }
    if let Some(Value::String(reference)) = members.get_mut("$ref") {
        let index = references.iter().position(|known| known == reference).unwrap_or_else(|| {
            references.push(reference.clone());
            references.len() - 1
        });
        *reference = format!("{DEFINITIONS}{}", name_of(reference, index));
    }
    subschemas(members).for_each(|child| normalize(child, references));
}

/// No plain name has a dot, so a made name is never also a kept one.
fn name_of(reference: &str, index: usize) -> String {
    let kept = reference.strip_prefix(DEFINITIONS).filter(|name| is_plain_name(name));
    kept.map_or_else(|| format!("part.{index}"), Into::into)
}

/// A gathered schema with no references, and whether it still says all.
///
/// Where it recurs or grows too large, it allows any value.
pub(crate) fn inlined(schema: &Value) -> (Value, bool) {
    let mut body = schema.clone();
    if let Some(members) = body.as_object_mut() {
        members.retain(|key, _| key != "$defs");
    }
    let is_whole = inline(&mut body, schema, &mut Vec::new(), &mut { MAX_COPIED_BYTES });
    (body, is_whole)
}

fn inline(node: &mut Value, root: &Value, within: &mut Vec<String>, room: &mut usize) -> bool {
    let Some(members) = node.as_object_mut() else { return true };
    let mut is_whole = true;
    subschemas(members).for_each(|child| is_whole &= inline(child, root, within, room));
    let Some(Value::String(reference)) = members.remove("$ref") else { return is_whole };
    if within.contains(&reference) {
        add_note(members, "It has the same form as a value that encloses it.");
        return false;
    }
    let Some(definition) = target(root, &reference).filter(|_| *room > 0) else { return false };
    *room = room.saturating_sub(definition.to_string().len());
    let mut definition = definition.clone();
    within.push(reference);
    is_whole &= inline(&mut definition, root, within, room);
    within.pop();
    merge(members, definition);
    is_whole
}

/// Adds the rules of `other`. A second set of alternatives goes to `allOf`; of other doubled keywords the first stays.
pub(super) fn merge(schema: &mut Map<String, Value>, other: Value) {
    let Value::Object(other) = other else { return };
    for (key, value) in other {
        match (key.as_str(), schema.get_mut(&key), value) {
            (_, None, value) => drop(schema.insert(key, value)),
            ("properties", Some(Value::Object(ours)), Value::Object(theirs)) => {
                for (name, member) in theirs {
                    match ours.get_mut(&name) {
                        Some(Value::Object(ours)) => merge(ours, member),
                        _ => drop(ours.insert(name, member)),
                    }
                }
            }
            ("required" | "allOf", Some(Value::Array(ours)), Value::Array(mut theirs)) => {
                theirs.retain(|item| !ours.contains(item));
                ours.extend(theirs);
            }
            ("oneOf" | "anyOf", _, value) => merge(schema, json!({"allOf": [{key: value}]})),
            _ => {}
        }
    }
}

pub(super) fn add_note(schema: &mut Map<String, Value>, note: &str) {
    let earlier = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    schema.insert("description".into(), format!("{earlier}\n{note}").trim_start().into());
}

pub(super) fn has_type(schema: &Map<String, Value>, name: &str) -> bool {
    schema
        .get("type")
        .is_some_and(|it| it == name || it.as_array().is_some_and(|all| all.contains(&name.into())))
}

/// The schemas directly inside this one. Data, such as a `default`, is not among them.
pub(super) fn subschemas(schema: &mut Map<String, Value>) -> impl Iterator<Item = &mut Value> {
    schema.iter_mut().flat_map(|(key, value)| match (key.as_str(), value) {
        ("properties" | "patternProperties" | "dependentSchemas" | "dependencies", Value::Object(named)) => {
            named.values_mut().collect()
        }
        ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(listed)) => {
            listed.iter_mut().collect()
        }
        (
            "items"
            | "additionalItems"
            | "unevaluatedItems"
            | "contains"
            | "additionalProperties"
            | "unevaluatedProperties"
            | "propertyNames"
            | "not"
            | "if"
            | "then"
            | "else",
            one,
        ) => vec![one],
        _ => Vec::new(),
    })
}

fn target<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#')?)
}
