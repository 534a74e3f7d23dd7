//! The shape of the configuration. Each section has a file, with its checks and the providers that it makes.

mod agent;
mod approvals;
mod audit;
mod authorization;
mod capabilities;
mod external;
mod handoff;
mod identity;
mod limits;
mod message_signing;
mod observability;
mod peers;
mod push;
mod secret;
mod server;
mod sidecar;
mod standing;
mod store;
mod tasks;
mod transport;

use serde::Deserialize;
use weave_id::SpiffeId;

use super::{problem::Checked, value::section};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Sections {
    #[serde(deserialize_with = "section")]
    pub(super) agent: agent::Agent,
    #[serde(deserialize_with = "section")]
    pub(super) identity: identity::Identity,
    #[serde(deserialize_with = "section")]
    pub(super) authorization: authorization::Authorization,
    #[serde(deserialize_with = "section")]
    pub(super) transport: transport::Transport,
    #[serde(deserialize_with = "section")]
    pub(super) server: server::Server,
    #[serde(deserialize_with = "section")]
    pub(super) peers: peers::Peers,
    #[serde(deserialize_with = "section")]
    pub(super) push: push::Push,
    #[serde(deserialize_with = "section")]
    pub(super) standing: standing::Standing,
    #[serde(deserialize_with = "section")]
    pub(super) tasks: tasks::Tasks,
    #[serde(deserialize_with = "section")]
    pub(super) approvals: approvals::Approvals,
    #[serde(deserialize_with = "section")]
    pub(super) handoff: handoff::Handoff,
    #[serde(deserialize_with = "message_signing::present")]
    pub(super) message_signing: Option<message_signing::MessageSigning>,
    #[serde(deserialize_with = "section")]
    pub(super) observability: observability::Observability,
    #[serde(deserialize_with = "section")]
    pub(super) limits: limits::Limits,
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
        self.peers.validate(&domains)?;
        self.push.validate()?;
        self.standing.validate(&domains)?;
        self.tasks.validate()?;
        self.approvals.validate()?;
        self.handoff.validate(&id, &domains)?;
        self.message_signing.iter().try_for_each(|signing| signing.validate())?;
        self.observability.validate()?;
        self.limits.validate()?;
        self.sidecar.iter().try_for_each(sidecar::Sidecar::validate)?;
        Ok(id)
    }
}
