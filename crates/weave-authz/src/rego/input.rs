//! The policy input as the engine's own value, with no JSON text or second tree in between.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    builtins::{self, json},
    survey::InputKeys,
};
use crate::{
    Arguments, PolicyInput,
    document::{Document, Entries},
};

struct Members<'a> {
    entries: Vec<(Value, Value)>,
    of_arguments: Option<&'a BTreeSet<String>>,
}

/// Only these `keys` of it, and of its arguments perhaps only the members `of_arguments`.
/// `None` if a number in it is too long for Rego.
pub(super) fn value_of(
    input: &PolicyInput,
    keys: InputKeys,
    of_arguments: Option<&BTreeSet<String>>,
) -> Option<Value> {
    let mut members = Members { entries: Vec::new(), of_arguments };
    Document { input, wanted: |place| keys.has(place) }.write(&mut members).ok()?;
    Some(builtins::object(members.entries))
}

impl Entries for Members<'_> {
    type Error = ();

    fn add(&mut self, key: &'static str, value: &impl Serialize) -> Result<(), ()> {
        let tree = serde_json::to_value(value).map_err(drop)?;
        self.entries.push((key.into(), json::to_value(&tree).map_err(drop)?));
        Ok(())
    }

    fn add_arguments(&mut self, key: &'static str, arguments: &Option<&Arguments>) -> Result<(), ()> {
        let convert = |arguments: &Arguments| match (arguments.json(), self.of_arguments) {
            (Some(json), Some(wanted)) if json.get().starts_with('{') => only(wanted, json),
            (Some(json), _) => json::from_raw(json).ok(),
            (None, _) => json::to_value(arguments.kept_value()).ok(),
        };
        self.entries.push((key.into(), arguments.map_or(Some(Value::Null), convert).ok_or(())?));
        Ok(())
    }
}

fn only(wanted: &BTreeSet<String>, object: &RawValue) -> Option<Value> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object.get()).ok()?;
    let members = members.into_iter().filter(|(name, _)| wanted.contains(name));
    let members = members.map(|(name, json)| Some((name.into(), json::from_raw(json).ok()?)));
    members.collect::<Option<Vec<_>>>().map(builtins::object)
}
