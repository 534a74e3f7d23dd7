//! Where a client that has this configuration finds other agents, and the agent itself.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use weave_agent::Outbound;
use weave_id::SpiffeId;
use weave_transport::{Directory, Resolver};

use super::{
    Config,
    member::Callees,
    problem::{Problem, nearest},
    sections::Sections,
};
use crate::{ConfigError, SetupError};

impl Config {
    /// Fails, naming the nearest peer, unless these settings say where `id` is. A hub may know more.
    pub async fn check_peer(&self, id: &SpiffeId) -> Result<(), ConfigError> {
        let is_hub = self.hub_id() == Some(id);
        if is_hub || self.roster().external(id).is_some() || self.resolver().resolve(id).await.is_ok() {
            return Ok(());
        }
        let peers: Vec<_> = self.sections.peers.ids(&self.naming).collect();
        if let Some((name, _)) = peers.iter().find(|(_, listed)| listed == id) {
            let advice = "this key, or `transport.dns_template`, is needed to call the peer";
            return self.blamed(Err(Problem::new(format!("peers.{name}.address"), advice)));
        }
        let name = self.id_template().name(id).filter(|_| id.trust_domain() == self.id.trust_domain());
        let names: Vec<_> = peers.iter().map(|(name, _)| *name).collect();
        let known = match nearest(self.id_template().name(id).unwrap_or_default(), &names) {
            "" => String::new(),
            nearest => format!(" (the nearest is `{nearest}`)"),
        };
        let entry = match name {
            Some(name) => format!("{name}: {{address: \"HOST:PORT\"}}"),
            None => format!("NAME: {{spiffe_id: \"{id}\", address: \"HOST:PORT\"}}"),
        };
        let target = name.unwrap_or(id.as_str());
        let message = format!("unknown peer `{target}`{known}; to call it, add `{entry}` here");
        self.blamed(Err(Problem::new("peers", message)))
    }

    /// Like [`outbound`](Self::outbound), but it reaches this agent on this machine at `server.port`.
    pub async fn outbound_to_self(&self) -> Result<Outbound, SetupError> {
        self.outbound_to(Callees::Itself(self.local_resolver()?)).await
    }

    pub(super) fn resolver(&self) -> Directory {
        let Sections { transport, peers, .. } = &*self.sections;
        let own = &self.naming;
        peers.list(transport.directory(own), own)
    }

    pub(super) fn local_resolver(&self) -> Result<Arc<dyn Resolver>, ConfigError> {
        let mut address = self.sections.server.address();
        address.set_ip(match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        });
        let advice = "is 0, so only the agent's log says where it is; set a port";
        let address = self.blamed(address.try_into().map_err(|_| Problem::new("server.port", advice)))?;
        Ok(Arc::new(Directory::default().with_peer(self.id.clone(), address)))
    }
}
