//! What the `hub` section adds to an agent or a client.

use std::sync::Arc;

use weave_agent::{OutboundSettings, Roster};
use weave_authz::Enforcer;
use weave_hub::{HubClient, Member};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_transport::{Directory, Resolver, Transport};

use super::{Config, problem::Problem, sections::Sections};
use crate::{ConfigError, SetupError};

/// How an agent or a client finds others, with a hub or without.
pub(super) struct Surroundings {
    pub(super) transport: Transport,
    pub(super) roster: Roster,
    pub(super) member: Option<Member>,
}

/// Whom a client is for. The hub and the agent itself know the standing, so their clients need not.
pub(super) enum Callees {
    Any,
    Hub,
    Itself(Arc<dyn Resolver>),
}

impl Config {
    /// Who the hub is, if there is a `hub` section.
    pub fn hub_id(&self) -> Option<&SpiffeId> {
        self.hub_id.as_ref()
    }

    /// The hub's operations, with this identity and under this policy.
    pub async fn hub_client(&self) -> Result<HubClient, SetupError> {
        let advice = "this section is needed, as in `hub: {address: \"HOST:PORT\"}`";
        let id = self.blamed(self.hub_id().ok_or_else(|| Problem::new("hub", advice)))?;
        let client = HubClient::new(&self.outbound_to(Callees::Hub).await?, id.as_str());
        Ok(self.blamed(client.map_err(|error| Problem::new("hub", error)))?)
    }

    pub(crate) fn without_hub(self) -> Self {
        Self { hub_id: None, ..self }
    }

    /// `injected` stands in for the addresses under `peers` and for the DNS template.
    pub(super) fn surroundings(
        &self,
        identity: Identity,
        enforcer: &Enforcer,
        injected: Option<Arc<dyn Resolver>>,
    ) -> Result<Surroundings, ConfigError> {
        let Some(member) = self.member(identity.clone(), enforcer, injected.clone())? else {
            let transport = self.transport(identity, injected);
            return Ok(Surroundings { transport, roster: self.roster(), member: None });
        };
        Ok(Surroundings {
            transport: self.transport(identity, Some(member.resolver())),
            roster: self.roster().with_live_standing(member.standing()),
            member: Some(member),
        })
    }

    pub(super) async fn client_surroundings(
        &self,
        identity: Identity,
        enforcer: &Enforcer,
        callees: Callees,
    ) -> Result<Surroundings, ConfigError> {
        let (injected, needs_standing) = match callees {
            Callees::Any => (None, true),
            Callees::Hub => (None, false),
            Callees::Itself(resolver) => (Some(resolver), false),
        };
        let around = self.surroundings(identity, enforcer, injected)?;
        let roster = match around.member.as_ref().filter(|_| needs_standing) {
            Some(member) => self.roster().with_live_standing(member.follow_standing().await),
            None => self.roster(),
        };
        Ok(Surroundings { roster, ..around })
    }

    pub(super) fn member(
        &self,
        identity: Identity,
        enforcer: &Enforcer,
        injected: Option<Arc<dyn Resolver>>,
    ) -> Result<Option<Member>, ConfigError> {
        let Sections { hub, peers, transport, .. } = &*self.sections;
        let Some((hub, id)) = hub.as_ref().zip(self.hub_id.clone()) else { return Ok(None) };
        let own = &self.naming;
        let mut settings = hub.settings(id, &self.data_dir());
        if injected.is_none() && transport.has_template() {
            settings = settings.fallback(Arc::new(transport.directory(own)));
        }
        let listed = injected.unwrap_or_else(|| Arc::new(peers.list(Directory::default(), own)));
        let member = Member::new(settings.listed(listed), identity, enforcer, self.roster());
        self.blamed(member.map(Some).map_err(|error| Problem::new("hub", error)))
    }
}

impl Surroundings {
    pub(super) fn discovering(&self, settings: OutboundSettings) -> OutboundSettings {
        self.member.iter().fold(settings, |settings, member| settings.discovery(member.discovery()))
    }
}
