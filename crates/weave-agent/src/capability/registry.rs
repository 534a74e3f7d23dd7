use std::sync::Arc;

use jsonschema::Validator;
use weave_a2a::{Error, Message};
use weave_authz::Arguments;

use super::{Capability, CapabilityInfo, Job, input};
use crate::{
    StartError,
    worker::{MAX_SKILL_BYTES, unknown_skill},
};

/// An agent's capabilities, fixed at its start.
pub(crate) struct Registry {
    entries: Vec<Arc<Registered>>,
    default: Option<Arc<Registered>>,
}

pub(crate) struct Registered {
    pub(crate) capability: Capability,
    pub(super) name: Arc<str>,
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
                return Err(StartError::invalid_capability(
                    name,
                    format!("`{}` is the default already", other.info().name()),
                ));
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
            .ok_or_else(|| unknown_skill(named, self.infos().map(CapabilityInfo::name)))
    }
}

impl Registered {
    fn new(capability: Capability) -> Result<Self, StartError> {
        let name = capability.info.name();
        // Operations such as `ListTasks` are actions too; a lower-case start keeps the two apart in policy.
        let is_well_formed = name.len() <= MAX_SKILL_BYTES
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
        if !is_well_formed {
            let rule =
                "a name starts with a lower-case letter and has up to 64 letters, digits, `_`, `-` and `.`";
            return Err(StartError::invalid_capability(name, rule.to_owned()));
        }
        if let Some((pattern, error)) = &capability.bad_pattern {
            return Err(StartError::invalid_capability(name, format!("peer pattern {pattern:?}: {error}")));
        }
        if !capability.is_durable && (capability.version.is_some() || !capability.resumed_versions.is_empty())
        {
            return Err(StartError::invalid_capability(name, "only a durable capability has versions"));
        }
        let schema = jsonschema::validator_for(capability.info.input_schema()).map_err(|error| {
            StartError::invalid_capability(name, format!("its input schema is not valid: {error}"))
        })?;
        Ok(Self { name: name.into(), capability, schema })
    }

    pub(crate) fn info(&self) -> &CapabilityInfo {
        &self.capability.info
    }

    pub(crate) fn arguments(&self, message: &Message) -> Arguments {
        input::arguments(self.info().input_schema(), message)
    }

    pub(crate) fn check_parts(&self, message: &Message) -> Result<(), Error> {
        let declared = if self.capability.declares_input_modes { self.info().input_modes() } else { &[] };
        input::check_parts(self.info().input_schema(), declared, message)
    }

    pub(super) fn prepare(&self, arguments: &Arguments) -> Result<Job, Error> {
        let arguments = arguments.to_value().into_owned();
        input::check(&self.schema, &arguments)?;
        (self.capability.prepare)(arguments)
    }
}
