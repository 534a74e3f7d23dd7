//! `agent.capabilities`: what the operator expects the code to offer.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use weave_a2a::AgentSkill;
use weave_agent::{Capability, CapabilityInfo};

use super::agent::is_name;
use crate::config::{
    problem::{Checked, Problem},
    value::Seconds,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Declarations(Option<Vec<Declaration>>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section with `name` and `description`")]
struct Declaration {
    /// A lower-case letter, then those, digits and underscores.
    name: String,
    /// Used if the code gives none.
    description: String,
    /// The media types that it takes, for the card.
    input_modes: Option<Vec<String>>,
    /// The media types that it gives, for the card.
    output_modes: Option<Vec<String>>,
    /// Fails a task that runs longer.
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

    /// The skills as the card will list them, as far as that is known without the code.
    pub(crate) fn skills(&self) -> Vec<AgentSkill> {
        self.iter().map(Declaration::skill).collect()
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
    /// A declaration may add modes, but not leave out those that the code uses.
    fn check_modes(&self, index: usize, info: &CapabilityInfo) -> Checked {
        let check = |key, declared: &Option<Vec<String>>, actual: &[String]| match actual
            .iter()
            .find(|mode| declared.as_ref().is_some_and(|declared| !declared.contains(mode)))
        {
            Some(mode) => {
                Err(problem(index, key, &format!("must include {mode}, which the agent's code uses")))
            }
            None => Ok(()),
        };
        check("input_modes", &self.input_modes, info.input_modes())?;
        check("output_modes", &self.output_modes, info.output_modes())
    }

    fn skill(&self) -> AgentSkill {
        let mut skill = AgentSkill::default();
        skill.id.clone_from(&self.name);
        skill.name.clone_from(&self.name);
        skill.description.clone_from(if self.description.is_empty() {
            &self.name
        } else {
            &self.description
        });
        skill.tags = vec![self.name.clone()];
        skill.input_modes = self.input_modes.clone().unwrap_or_default();
        skill.output_modes = self.output_modes.clone().unwrap_or_default();
        skill
    }

    fn complete(&self, mut capability: Capability) -> Capability {
        if capability.info().description().is_empty() {
            capability = capability.description(&self.description);
        }
        if let Some(modes) = &self.input_modes {
            capability = capability.input_modes(modes);
        }
        if let Some(modes) = &self.output_modes {
            capability = capability.output_modes(modes);
        }
        self.timeout_seconds.iter().fold(capability, |capability, limit| capability.timeout(limit.0))
    }
}

fn problem(index: usize, key: &str, message: &str) -> Problem {
    Problem::new(format!("agent.capabilities.{index}.{key}"), message)
}
