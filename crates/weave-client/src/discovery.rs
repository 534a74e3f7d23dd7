//! Finding agents that no setting names.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::async_trait;
use weave_id::SpiffeId;
use wildmatch::WildMatchPattern;

use crate::{CallError, HealthStatus};

/// Says which agents offer what; a hub is one. See [`OutboundSettings::discovery`](crate::OutboundSettings::discovery).
///
/// It only proposes. Whoever is called must still prove its ID, and policy decides at both ends.
#[async_trait]
pub trait Discovery: fmt::Debug + Send + Sync + 'static {
    /// The agents that fit. Asked for each call by tag, so a slow one should cache.
    async fn find(&self, search: &Search) -> Result<Vec<FoundAgent>, CallError>;
}

/// What to look for. An agent must pass each kind of filter that is given, by any one of its values.
///
/// In a filter, `*` stands for any run of characters.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[must_use]
pub struct Search {
    /// Names or SPIFFE IDs.
    pub agents: Vec<String>,
    /// Names of capabilities.
    pub capabilities: Vec<String>,
    /// Tags of capabilities.
    pub tags: Vec<String>,
    /// An agent that has fallen silent counts as stopped.
    pub health: Vec<HealthStatus>,
    /// Whether capabilities come with their schemas.
    pub include_schemas: bool,
}

/// An agent that fits a [`Search`]. All but its ID is its own word.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FoundAgent {
    /// What to give as the target of a call.
    pub id: SpiffeId,
    /// The name on its card, which another agent may use too.
    pub name: String,
    /// The description on its card.
    pub description: String,
    /// That of its best replica.
    pub health: HealthStatus,
    /// Those that fit the search.
    pub capabilities: Vec<FoundCapability>,
}

/// A capability of a [`FoundAgent`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FoundCapability {
    /// What a call names.
    pub name: String,
    /// What it does.
    pub description: String,
    /// Its tags.
    pub tags: Vec<String>,
    /// The JSON Schema of its input, if schemas were asked for and it has one.
    pub input_schema: Option<Value>,
    /// The JSON Schema of its output, likewise.
    pub output_schema: Option<Value>,
}

impl Search {
    /// Keeps the agent with this name or SPIFFE ID.
    pub fn agent(mut self, pattern: impl Into<String>) -> Self {
        self.agents.push(pattern.into());
        self
    }

    /// Keeps capabilities with this name, and the agents that have one.
    pub fn capability(mut self, pattern: impl Into<String>) -> Self {
        self.capabilities.push(pattern.into());
        self
    }

    /// Keeps capabilities with this tag, and the agents that have one.
    pub fn tag(mut self, pattern: impl Into<String>) -> Self {
        self.tags.push(pattern.into());
        self
    }

    /// Keeps agents in this health.
    pub fn health(mut self, health: HealthStatus) -> Self {
        self.health.push(health);
        self
    }

    /// Has capabilities come with their schemas.
    pub fn with_schemas(self) -> Self {
        Self { include_schemas: true, ..self }
    }

    /// Whether something with this name and no SPIFFE ID passes the filter on agents.
    pub fn admits_name(&self, name: &str) -> bool {
        passes(&self.agents, name)
    }

    /// Whether it passes the filters on capabilities and on tags.
    pub fn admits_capability(&self, capability: &FoundCapability) -> bool {
        passes(&self.capabilities, &capability.name)
            && (self.tags.is_empty() || capability.tags.iter().any(|tag| passes(&self.tags, tag)))
    }

    /// A pattern for names must not fit the ID that a stranger has for a name.
    pub(crate) fn admits_agent(&self, name: &str, id: &SpiffeId) -> bool {
        let admits = |pattern: &String| match pattern == "*" || pattern.contains(['/', ':']) {
            true => fits(pattern, id.as_str()),
            false => name != id.as_str() && fits(pattern, name),
        };
        self.agents.is_empty() || self.agents.iter().any(admits)
    }
}

fn passes(patterns: &[String], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| fits(pattern, text))
}

fn fits(pattern: &str, text: &str) -> bool {
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

impl FoundAgent {
    /// An agent with no name, description or capability yet.
    pub fn new(id: SpiffeId, health: HealthStatus) -> Self {
        Self { id, name: String::new(), description: String::new(), health, capabilities: Vec::new() }
    }
}

impl FoundCapability {
    /// A capability with nothing but its name yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}
