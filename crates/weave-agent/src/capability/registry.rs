use std::sync::Arc;

use jsonschema::Validator;
use serde_json::Value;
use weave_a2a::{Error, Message};

use super::{Capability, CapabilityInfo, Job, input};
use crate::StartError;

const SKILL_FIELD: &str = "message.metadata.skillId";
pub(crate) const MAX_NAME_BYTES: usize = 64;

/// An agent's capabilities, fixed at its start.
pub(crate) struct Registry {
    entries: Vec<Arc<Registered>>,
    default: Option<Arc<Registered>>,
}

pub(crate) struct Registered {
    pub(crate) capability: Capability,
    schema: Validator,
}

impl Registry {
    pub(crate) fn new(capabilities: Vec<Capability>) -> Result<Self, StartError> {
        let mut registry = Self { entries: Vec::new(), default: None };
        for capability in capabilities {
            let entry = Arc::new(Registered::new(capability)?);
            let name = entry.info().name();
            // Letting the later one win could replace an access rule unnoticed.
            if registry.get(name).is_some() {
                return Err(StartError::DuplicateCapability(name.to_owned()));
            }
            if entry.info().is_default
                && let Some(other) = registry.default.replace(entry.clone())
            {
                return Err(invalid(name, format!("`{}` is the default already", other.info().name())));
            }
            registry.entries.push(entry);
        }
        if let [only] = registry.entries.as_slice() {
            registry.default = Some(only.clone());
        }
        Ok(registry)
    }

    pub(crate) fn infos(&self) -> impl Iterator<Item = &CapabilityInfo> {
        self.entries.iter().map(|entry| entry.info())
    }

    pub(crate) fn default_name(&self) -> Option<&str> {
        self.default.as_ref().map(|entry| entry.info().name())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Registered>> {
        self.entries.iter().find(|entry| entry.info().name() == name)
    }

    /// The capability that a task's first message asks for.
    pub(crate) fn select(&self, message: &Message) -> Result<&Arc<Registered>, Error> {
        let named = message.skill()?;
        named
            .map_or(self.default.as_ref(), |name| self.get(name))
            .ok_or_else(|| unknown_skill(named, self.infos()))
    }

    /// A follow-up cannot move a task to another capability, whose rules it has not passed.
    pub(crate) fn check_follow_up(message: &Message, capability: &str) -> Result<(), Error> {
        match message.skill()? {
            Some(named) if named != capability => {
                Err(Error::invalid_field(SKILL_FIELD, format!("the task belongs to `{capability}`")))
            }
            _ => Ok(()),
        }
    }
}

impl Registered {
    fn new(capability: Capability) -> Result<Self, StartError> {
        let name = capability.info.name();
        // Operations such as `ListTasks` are actions too; a lower-case start keeps the two apart in policy.
        let is_well_formed = name.len() <= MAX_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
        if !is_well_formed {
            let rule =
                "a name starts with a lower-case letter and has up to 64 letters, digits, `_`, `-` and `.`";
            return Err(invalid(name, rule.to_owned()));
        }
        if let Some((pattern, error)) = &capability.bad_pattern {
            return Err(invalid(name, format!("peer pattern {pattern:?}: {error}")));
        }
        let schema = jsonschema::validator_for(capability.info.input_schema())
            .map_err(|error| invalid(name, format!("its input schema is not valid: {error}")))?;
        Ok(Self { capability, schema })
    }

    pub(crate) fn info(&self) -> &CapabilityInfo {
        &self.capability.info
    }

    pub(crate) fn arguments(&self, message: &Message) -> Value {
        input::arguments(self.info().input_schema(), message)
    }

    pub(crate) fn check_parts(&self, message: &Message) -> Result<(), Error> {
        let declared = if self.capability.declares_input_modes { self.info().input_modes() } else { &[] };
        input::check_parts(self.info().input_schema(), declared, message)
    }

    pub(crate) fn prepare(&self, arguments: &Value) -> Result<Job, Error> {
        input::check(&self.schema, arguments)?;
        (self.capability.prepare)(arguments)
    }
}

/// For a first message that names none of `offered`.
pub(crate) fn unknown_skill<'a>(
    named: Option<&str>,
    offered: impl Iterator<Item = &'a CapabilityInfo>,
) -> Error {
    let problem = match named {
        Some(_) => "names no capability of this agent",
        None => "is required, since this agent has no default capability",
    };
    let names: Vec<_> = offered.map(CapabilityInfo::name).collect();
    Error::invalid_field(SKILL_FIELD, format!("{problem}; it has: {}", names.join(", ")))
}

fn invalid(name: &str, problem: String) -> StartError {
    StartError::InvalidCapability { name: name.to_owned(), problem }
}
