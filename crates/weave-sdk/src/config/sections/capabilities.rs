//! `agent.capabilities`: what the operator expects the code to offer.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use weave_agent::{Capability, CapabilityInfo};

use super::agent::is_name;
use crate::config::{
    problem::{Checked, Problem},
    value::{Seconds, choice},
};

choice!(MediaType { Json = "application/json", Text = "text/plain" });

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Declarations(Option<Vec<Declaration>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section with `name` and `description`")]
struct Declaration {
    name: String,
    description: String,
    input_modes: Option<Vec<MediaType>>,
    output_modes: Option<Vec<MediaType>>,
    timeout_seconds: Option<Seconds>,
}

impl Declarations {
    /// Completes the code's capabilities from their declarations, each of which must have one.
    pub(crate) fn apply(&self, mut registered: Vec<Capability>) -> Checked<Vec<Capability>> {
        for (index, declared) in self.iter().enumerate() {
            let Some(position) = registered.iter().position(|found| found.info().name() == declared.name)
            else {
                let message = format!("the agent's code registers no capability named `{}`", declared.name);
                return Err(problem(index, "name", &message));
            };
            declared.check_modes(index, registered[position].info())?;
            let completed = declared.complete(registered.remove(position));
            registered.insert(position, completed);
        }
        Ok(registered)
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.iter().map(|declared| declared.name.clone()).collect()
    }

    pub(super) fn validate(&self) -> Checked {
        let mut names = HashSet::new();
        for (index, declared) in self.iter().enumerate() {
            if !is_name(&declared.name, '_') {
                let rule = "must start with a lower-case letter and have only those, digits and underscores";
                return Err(problem(index, "name", rule));
            }
            if !names.insert(&declared.name) {
                return Err(problem(index, "name", &format!("`{}` is declared twice", declared.name)));
            }
        }
        Ok(())
    }

    fn iter(&self) -> impl Iterator<Item = &Declaration> {
        self.0.iter().flatten()
    }
}

impl Declaration {
    /// The card takes its modes from the code's types, so a declaration may not promise others.
    fn check_modes(&self, index: usize, info: &CapabilityInfo) -> Checked {
        let check = |key, declared: &Option<Vec<MediaType>>, schema: &Value| {
            let (actual, name) = match schema["type"].as_str() {
                Some("string") => (MediaType::Text, "text/plain"),
                Some("null") | None => return Ok(()),
                Some(_) => (MediaType::Json, "application/json"),
            };
            match declared {
                Some(modes) if *modes != [actual] => {
                    Err(problem(index, key, &format!("the type in the agent's code makes this [{name}]")))
                }
                _ => Ok(()),
            }
        };
        check("input_modes", &self.input_modes, info.input_schema())?;
        check("output_modes", &self.output_modes, info.output_schema())
    }

    fn complete(&self, mut capability: Capability) -> Capability {
        if capability.info().description().is_empty() {
            capability = capability.description(&self.description);
        }
        self.timeout_seconds.iter().fold(capability, |capability, limit| capability.timeout(limit.0))
    }
}

fn problem(index: usize, key: &str, message: &str) -> Problem {
    Problem::new(format!("agent.capabilities.{index}.{key}"), message)
}
