//! The shape of the configuration. Each section has a file, with its checks and the providers that it makes.

mod agent;
#[cfg_attr(not(feature = "ai"), path = "no_ai.rs")]
mod ai;
mod approvals;
mod audit;
mod authorization;
mod bundle_endpoint;
mod capabilities;
mod external;
mod gateway;
mod handoff;
mod hub;
mod hub_server;
mod identity;
mod limits;
mod message_signing;
mod observability;
mod peers;
mod people;
mod push;
mod secret;
mod server;
mod sidecar;
mod standing;
mod store;
mod tasks;
mod transport;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use weave_id::SpiffeId;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) use self::store::Store;
pub(super) use self::{
    agent::Naming,
    authorization::{PolicyContext, PolicyUse},
    gateway::problem_of as gateway_problem,
    observability::Metrics,
};
use super::{problem::Checked, value::section};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Sections {
    /// Who this agent is.
    #[serde(deserialize_with = "section")]
    pub(super) agent: agent::Agent,
    /// Where its SVID comes from, and whose SVIDs it accepts.
    #[serde(deserialize_with = "section")]
    pub(super) identity: identity::Identity,
    /// What decides each call, and where decisions are recorded.
    #[serde(deserialize_with = "section")]
    pub(super) authorization: authorization::Authorization,
    /// How other agents are found and called.
    #[serde(deserialize_with = "section")]
    pub(super) transport: transport::Transport,
    /// Where the agent listens, and what it takes from a caller.
    #[serde(deserialize_with = "section")]
    pub(super) server: server::Server,
    /// Other agents, by the name that stands for each in calls and in policy.
    #[serde(deserialize_with = "section")]
    pub(super) peers: peers::Peers,
    /// The hub where this agent is listed, finds others and hears of suspensions.
    #[serde(deserialize_with = "hub::present")]
    pub(super) hub: Option<hub::Hub>,
    /// Where callers may point webhooks.
    #[serde(deserialize_with = "section")]
    pub(super) push: push::Push,
    /// What the operator grants to callers, by SPIFFE ID, for policy to read.
    #[serde(deserialize_with = "section")]
    pub(super) standing: standing::Standing,
    /// The store, and the bounds on the work that is taken on.
    #[serde(deserialize_with = "section")]
    pub(super) tasks: tasks::Tasks,
    /// Where requests for approval are announced.
    #[serde(deserialize_with = "section")]
    pub(super) approvals: approvals::Approvals,
    /// Whose word is taken that a person has signed in.
    #[serde(deserialize_with = "section")]
    pub(super) people: people::People,
    /// Who decides the handoffs that the agent takes.
    #[serde(deserialize_with = "section")]
    pub(super) handoff: handoff::Handoff,
    /// With this section, the agent signs its sends and refuses unsigned ones.
    #[serde(deserialize_with = "message_signing::present")]
    pub(super) message_signing: Option<message_signing::MessageSigning>,
    /// The log.
    #[serde(deserialize_with = "section")]
    pub(super) observability: observability::Observability,
    /// How much each caller may ask.
    #[serde(deserialize_with = "section")]
    pub(super) limits: limits::Limits,
    /// Models, their limits and their tools.
    #[serde(deserialize_with = "ai::present")]
    pub(super) ai: Option<ai::Ai>,
    /// With this section, the agent is the hub.
    #[serde(deserialize_with = "hub_server::present")]
    pub(super) hub_server: Option<hub_server::HubServer>,
    /// With this section, the agent is a gateway: people who have signed in call agents through it.
    #[serde(deserialize_with = "gateway::present")]
    pub(super) gateway: Option<gateway::Gateway>,
    /// The agent that `weave sidecar` stands in front of.
    #[serde(deserialize_with = "sidecar::present")]
    pub(super) sidecar: Option<sidecar::Sidecar>,
}

impl Sections {
    /// Makes every check that needs no file, and gives the agent's ID.
    pub(super) fn validate(&self) -> Checked<SpiffeId> {
        let id = self.agent.validate()?;
        let domains = self.identity.validate(id.trust_domain())?;
        self.authorization.validate(self.agent.is_production())?;
        self.transport.validate()?;
        self.server.validate()?;
        let naming = self.agent.naming(id.trust_domain());
        self.peers.validate(&naming, &domains)?;
        let is_placed = |hub: &SpiffeId| self.transport.has_template() || self.peers.places(hub, &naming);
        self.hub.iter().try_for_each(|hub| hub.validate(&naming, &domains, is_placed))?;
        self.push.validate()?;
        self.standing.validate(&domains)?;
        self.tasks.validate()?;
        self.approvals.validate()?;
        self.handoff.validate(&id, &domains)?;
        self.message_signing.iter().try_for_each(|signing| signing.validate())?;
        self.observability.validate()?;
        self.observability.metrics.iter().try_for_each(|metrics| metrics.validate(self.server.address()))?;
        self.limits.validate()?;
        self.ai.iter().try_for_each(|ai| ai.build(Path::new("")).map(drop))?;
        let roles = [
            ("sidecar", self.sidecar.is_some()),
            ("hub", self.hub.is_some()),
            ("gateway", self.gateway.is_some()),
        ];
        self.gateway.iter().try_for_each(|gateway| gateway.validate(self.server.address()))?;
        self.hub_server.iter().try_for_each(|hub| hub.validate(&roles))?;
        let has_capabilities = !self.agent.capabilities.names().is_empty();
        self.sidecar.iter().try_for_each(|sidecar| {
            sidecar.validate(self.server.address(), has_capabilities, self.ai.as_ref())
        })?;
        Ok(id)
    }
}
