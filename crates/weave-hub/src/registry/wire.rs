//! The parameters and results of the registry's methods.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::{AgentCard, Timestamp};
use weave_agent::HealthStatus;
use weave_id::SpiffeId;
use weave_transport::Address;

use crate::Standing;

pub(crate) const REGISTER: &str = "RegisterAgent";
pub(crate) const HEARTBEAT: &str = "Heartbeat";
pub(crate) const LEAVE: &str = "LeaveHub";
pub(crate) const DISCOVER: &str = "DiscoverAgents";

/// How an instance is doing. An agent is as well as its best instance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Liveness {
    /// Serving, with every component well.
    #[default]
    Healthy,
    /// Serving, with a component that is not.
    Degraded,
    /// It says that it is not serving, or its heartbeats have lapsed.
    Down,
}

/// One running copy of an agent, for [`HubClient::register`](crate::HubClient::register).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    /// Kept as it was sent, since its signature covers members that we may not know.
    pub(crate) card: Value,
    pub(crate) instance: String,
    #[serde(with = "address")]
    pub(crate) address: Address,
    #[serde(default)]
    pub(crate) health: Liveness,
}

/// The terms on which an instance stays listed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub(crate) heartbeat_ms: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Heartbeat {
    pub(crate) instance: String,
    #[serde(default)]
    pub(crate) health: Liveness,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Renewed {
    pub(crate) lease: Option<Lease>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Leave {
    pub(crate) instance: String,
}

/// What to look for. An agent must pass each kind of filter that is given, by any one of its values.
///
/// In a filter, `*` stands for any run of characters.
// A misspelt filter must not pass for none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[must_use]
pub struct Query {
    pub(crate) agents: Vec<String>,
    pub(crate) capabilities: Vec<String>,
    pub(crate) tags: Vec<String>,
    pub(crate) health: Vec<Liveness>,
    pub(crate) include_schemas: bool,
    pub(crate) include_suspended: bool,
    pub(crate) page_size: Option<usize>,
    pub(crate) page_token: String,
}

/// Some of the agents that fit a [`Query`], in the order of their IDs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentPage {
    /// There may be none even though more pages follow.
    pub agents: Vec<ListedAgent>,
    /// Empty on the last page.
    pub next_page_token: String,
}

/// A registered agent. The hub vouches for its ID and standing; the rest is the agent's own word.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ListedAgent {
    /// The ID in the certificate that it registered with.
    pub id: SpiffeId,
    /// The name on its card.
    pub name: String,
    /// The description on its card.
    pub description: String,
    /// The version on its card.
    pub version: String,
    /// That of its best instance.
    pub health: Liveness,
    /// All of its running copies, those that are down too.
    pub instances: Vec<Instance>,
    /// Those that fit the query and that the asker may see.
    pub capabilities: Vec<ListedCapability>,
    /// What operators have set, if anything.
    #[serde(default)]
    pub standing: Option<Standing>,
}

/// One running copy of an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Instance {
    /// Its own name for itself.
    pub id: String,
    /// Where it says that it listens. The hub never dials it.
    #[serde(with = "address")]
    pub address: Address,
    /// How it is doing.
    pub health: Liveness,
    /// When it last registered.
    pub registered_at: Timestamp,
    /// When it was last heard from.
    pub seen_at: Timestamp,
}

/// A skill on an agent's card.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ListedCapability {
    /// What a call names.
    pub name: String,
    /// What it does.
    pub description: String,
    /// Its tags.
    pub tags: Vec<String>,
    /// The JSON Schema of its input, if schemas were asked for and the card has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    /// The JSON Schema of its output, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
}

impl Liveness {
    /// Its name on the wire.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Down => "down",
        }
    }
}

impl fmt::Display for Liveness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl From<HealthStatus> for Liveness {
    fn from(status: HealthStatus) -> Self {
        match status {
            HealthStatus::Healthy => Self::Healthy,
            HealthStatus::Degraded => Self::Degraded,
            _ => Self::Down,
        }
    }
}

impl Registration {
    /// A healthy instance with our signed `card`. `instance` tells it from its replicas: up to 64 letters,
    /// digits, dots, dashes and underscores.
    pub fn new(card: &AgentCard, instance: impl Into<String>, address: Address) -> Self {
        Self { card: serde_json::json!(card), instance: instance.into(), address, health: Liveness::Healthy }
    }

    /// Says how it is doing.
    #[must_use]
    pub fn health(self, health: Liveness) -> Self {
        Self { health, ..self }
    }
}

impl Lease {
    /// How often to send a heartbeat.
    pub fn heartbeat_interval(&self) -> Duration {
        // Whatever a hub says, we neither spin nor fall silent.
        Duration::from_millis(self.heartbeat_ms.clamp(10, 3_600_000))
    }
}

impl Query {
    /// Keeps the agent with this SPIFFE ID, or `spiffe://HUB-DOMAIN/agent/NAME` for a name.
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

    /// Keeps agents in this health. Without it, those that are down are listed too.
    pub fn health(mut self, health: Liveness) -> Self {
        self.health.push(health);
        self
    }

    /// Whether capabilities come with their schemas.
    pub fn include_schemas(self, include_schemas: bool) -> Self {
        Self { include_schemas, ..self }
    }

    /// Whether suspended agents are listed. Only an operator may ask for them.
    pub fn include_suspended(self, include_suspended: bool) -> Self {
        Self { include_suspended, ..self }
    }

    /// The most agents on a page; 100 by default, and from 1 to 500.
    pub fn page_size(self, agents: usize) -> Self {
        Self { page_size: Some(agents), ..self }
    }

    /// Goes on from a page's [`next_page_token`](AgentPage::next_page_token).
    pub fn page_token(self, token: impl Into<String>) -> Self {
        Self { page_token: token.into(), ..self }
    }
}

mod address {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};
    use weave_transport::Address;

    pub(super) fn serialize<S: Serializer>(address: &Address, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(address)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Address, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
