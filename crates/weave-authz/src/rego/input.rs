//! The policy input as the engine's own value, with no JSON text or second tree in between.

use regorus::Value;
use serde::Serialize;

use super::{
    builtins::{self, json},
    survey::InputKeys,
};
use crate::{
    Arguments, PolicyInput,
    document::{Document, Entries},
};

struct Members(Vec<(Value, Value)>);

/// Only these `keys` of it. `None` if a number in it is too long for Rego.
pub(super) fn value_of(input: &PolicyInput, keys: InputKeys) -> Option<Value> {
    let mut members = Members(Vec::new());
    Document { input, wanted: |place| keys.has(place) }.write(&mut members).ok()?;
    Some(builtins::object(members.0))
}

impl Entries for Members {
    type Error = ();

    fn add(&mut self, key: &'static str, value: &impl Serialize) -> Result<(), ()> {
        let tree = serde_json::to_value(value).map_err(drop)?;
        self.0.push((key.into(), json::to_value(&tree).map_err(drop)?));
        Ok(())
    }

    fn add_arguments(&mut self, key: &'static str, arguments: &Option<&Arguments>) -> Result<(), ()> {
        let convert = |arguments: &Arguments| match arguments.json() {
            Some(json) => json::from_raw(json),
            None => json::to_value(arguments.kept_value()),
        };
        self.0.push((key.into(), arguments.map_or(Ok(Value::Null), convert).map_err(drop)?));
        Ok(())
    }
}
