//! `peers`: the agents that are known by name.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use weave_agent::Roster;
use weave_authz::AgentInfo;
use weave_id::{SpiffeId, TrustDomain};
use weave_transport::{Address, Directory};

use super::identity::Domains;
use crate::config::{
    problem::{Checked, Problem},
    value::{Parsed, section},
};

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Peers(BTreeMap<String, Entry>);

#[derive(Deserialize)]
#[serde(transparent)]
struct Entry(#[serde(deserialize_with = "section")] Peer);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Peer {
    spiffe_id: Option<SpiffeId>,
    address: Option<Parsed<Address>>,
    description: Option<String>,
    url: Option<String>,
    capabilities: Option<Vec<String>>,
}

impl Peers {
    pub(crate) fn enrol(&self, roster: Roster, own: &TrustDomain) -> Roster {
        self.identified(own).fold(roster, |roster, (name, id, peer)| {
            let info = AgentInfo::new(name)
                .with_description(peer.description.clone().unwrap_or_default())
                .with_url(peer.url.clone().unwrap_or_default())
                .with_capabilities(peer.capabilities.clone().unwrap_or_default());
            roster.with_peer(id, info)
        })
    }

    pub(crate) fn list(&self, directory: Directory, own: &TrustDomain) -> Directory {
        self.identified(own).fold(directory, |directory, (_, id, peer)| match &peer.address {
            Some(Parsed(address)) => directory.with_peer(id, address.clone()),
            None => directory,
        })
    }

    pub(super) fn validate(&self, domains: &Domains<'_>) -> Checked {
        let mut names = HashMap::new();
        for (name, Entry(peer)) in &self.0 {
            let id = peer.id(name, domains.own)?;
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
    fn identified(&self, own: &TrustDomain) -> impl Iterator<Item = (&str, SpiffeId, &Peer)> {
        self.0.iter().filter_map(|(name, Entry(peer))| Some((name.as_str(), peer.id(name, own).ok()?, peer)))
    }
}

impl Peer {
    /// The name is checked even beside an ID: in policy, a name must not pass for another's whole ID.
    fn id(&self, name: &str, own: &TrustDomain) -> Checked<SpiffeId> {
        let by_name = SpiffeId::agent(own, name).map_err(|_| {
            Problem::new(
                format!("peers.{name}"),
                "a name has only letters, digits, dots, dashes and underscores",
            )
        })?;
        Ok(self.spiffe_id.clone().unwrap_or(by_name))
    }
}
