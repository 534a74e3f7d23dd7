//! `peers`: the agents that are known by name.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use weave_a2a::Binding;
use weave_agent::{ExternalPeer, OutboundSettings, Roster};
use weave_authz::AgentInfo;
use weave_id::SpiffeId;
use weave_transport::{Address, Directory};

use super::{Naming, external::External, identity::Domains};
use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Parsed, choice, section},
};

#[cfg(feature = "grpc")]
choice!(pub(super) Spoken { JsonRpc = "jsonrpc", Rest = "rest", Grpc = "grpc", JsonRpcV0_3 = "jsonrpc-0.3" });
#[cfg(not(feature = "grpc"))]
choice!(pub(super) Spoken { JsonRpc = "jsonrpc", Rest = "rest", JsonRpcV0_3 = "jsonrpc-0.3" } refuse {
    "grpc" => crate::config::problem::NEEDS_GRPC,
});

#[derive(Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Peers(BTreeMap<String, Entry>);

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Entry(#[serde(deserialize_with = "section")] Peer);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Peer {
    /// Who must answer. Default: from `agent.id_template`.
    #[schemars(with = "Option<String>")]
    spiffe_id: Option<SpiffeId>,
    /// `host:port`. Default: from `transport.dns_template`.
    address: Option<Parsed<Address>>,
    /// What policy reads as the peer's description.
    description: Option<String>,
    /// What policy reads as the peer's URL.
    url: Option<String>,
    /// What policy reads as the peer's capabilities.
    capabilities: Option<Vec<String>>,
    /// The only binding to speak to it. Default: the first on its card.
    binding: Option<Spoken>,
    /// For a peer with no SPIFFE identity, in place of `spiffe_id`, `address` and `url`.
    #[serde(deserialize_with = "present")]
    external: Option<External>,
}

impl Peers {
    pub(crate) fn enrol(&self, roster: Roster, own: &Naming, directory: &Path) -> Roster {
        self.identified(own).fold(roster, |roster, (name, id, peer)| {
            let info = AgentInfo::new(name)
                .with_description(peer.description.clone().unwrap_or_default())
                .with_url(peer.url.clone().unwrap_or_default())
                .with_capabilities(peer.capabilities.clone().unwrap_or_default());
            match peer.external(name, directory) {
                Some(external) => roster.with_external(external, info),
                None => roster.with_peer(id, info),
            }
        })
    }

    pub(crate) fn bind(&self, settings: OutboundSettings, own: &Naming) -> OutboundSettings {
        self.identified(own).fold(settings, |settings, (_, id, peer)| match peer.binding {
            Some(spoken) => settings.binding(id, spoken.into()),
            None => settings,
        })
    }

    /// A missing secret is no error here: it is often mounted only where the agent runs.
    pub(crate) fn warnings(&self, directory: &Path) -> impl Iterator<Item = Problem> {
        self.0.iter().filter_map(move |(name, Entry(peer))| {
            let error = peer.external(name, directory)?.check().err()?;
            Some(Problem::new(format!("peers.{name}.external"), error))
        })
    }

    pub(crate) fn list(&self, directory: Directory, own: &Naming) -> Directory {
        self.identified(own).fold(directory, |directory, (_, id, peer)| match &peer.address {
            Some(Parsed(address)) => directory.with_peer(id, address.clone()),
            None => directory,
        })
    }

    pub(crate) fn ids(&self, own: &Naming) -> impl Iterator<Item = (&str, SpiffeId)> {
        self.identified(own).map(|(name, id, _)| (name, id))
    }

    /// Whether `id` is a peer with an address.
    pub(crate) fn places(&self, id: &SpiffeId, own: &Naming) -> bool {
        self.identified(own).any(|(_, listed, peer)| listed == *id && peer.address.is_some())
    }

    pub(super) fn validate(&self, own: &Naming, domains: &Domains<'_>) -> Checked {
        let mut names = HashMap::new();
        for (name, Entry(peer)) in &self.0 {
            let id = peer.id(name, own)?;
            if peer.external.is_some() {
                peer.validate_external(name)?;
                continue;
            }
            let key = format!("peers.{name}.spiffe_id");
            if id.path().is_empty() {
                return Err(Problem::new(key, "must name a workload, not just a trust domain"));
            }
            domains.require(&key, id.trust_domain())?;
            if let Some(other) = names.insert(id.clone(), name) {
                return Err(Problem::new(
                    key,
                    format!("{id} is already the peer `{other}`; an ID has one name"),
                ));
            }
        }
        Ok(())
    }

    /// After validation this leaves out no peer.
    fn identified(&self, own: &Naming) -> impl Iterator<Item = (&str, SpiffeId, &Peer)> {
        self.0.iter().filter_map(|(name, Entry(peer))| Some((name.as_str(), peer.id(name, own).ok()?, peer)))
    }
}

impl Peer {
    /// The name is checked even beside an ID: in policy, a name must not pass for another's whole ID.
    fn id(&self, name: &str, own: &Naming) -> Checked<SpiffeId> {
        let by_name = own.id(name).map_err(|_| {
            Problem::new(
                format!("peers.{name}"),
                "a name has only letters, digits, dots, dashes and underscores",
            )
        })?;
        match &self.external {
            Some(external) => Ok(external.peer(name, Path::new(""))?.id().clone()),
            None => Ok(self.spiffe_id.clone().unwrap_or(by_name)),
        }
    }

    fn external(&self, name: &str, directory: &Path) -> Option<ExternalPeer> {
        self.external.as_ref()?.peer(name, directory).ok()
    }

    fn validate_external(&self, name: &str) -> Checked {
        let keys = [
            ("spiffe_id", self.spiffe_id.is_some()),
            ("address", self.address.is_some()),
            ("url", self.url.is_some()),
        ];
        refuse_unused(&format!("peers.{name}"), &keys, "beside `external`")?;
        #[cfg(feature = "grpc")]
        if self.binding == Some(Spoken::Grpc) {
            let rule = "an external peer can be called over JSON-RPC or REST only";
            return Err(Problem::new(format!("peers.{name}.binding"), rule));
        }
        Ok(())
    }
}

impl From<Spoken> for Binding {
    fn from(spoken: Spoken) -> Self {
        match spoken {
            Spoken::JsonRpc => Self::JsonRpc,
            Spoken::Rest => Self::Rest,
            #[cfg(feature = "grpc")]
            Spoken::Grpc => Self::Grpc,
            Spoken::JsonRpcV0_3 => Self::JsonRpcV0_3,
        }
    }
}

/// An `external` whose keys were all commented out lacks its URL. It does not become a workload of ours.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<External>, D::Error> {
    section(deserializer).map(Some)
}
