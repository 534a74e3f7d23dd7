//! Who is where in a cluster. Nobody outside it can be resolved, so no test dials a configured address.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    net::SocketAddr,
    sync::Arc,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use weave::transport::{Address, Listener, ResolveError, Resolver, Server, ServerSettings};
use weave_a2a::BoxError;
use weave_id::{SpiffeId, TrustDomain};

use super::{Fault, Link, link::FREE_PORT, trust::Trust};

#[derive(Default)]
pub(super) struct Network {
    pub(super) trust: Mutex<Trust>,
    routes: Mutex<Routes>,
    impostors: tokio::sync::Mutex<HashMap<TrustDomain, Server>>,
}

#[derive(Default)]
struct Routes {
    /// Every agent that was added, with its address while it runs.
    agents: HashMap<SpiffeId, Option<SocketAddr>>,
    /// By caller and callee.
    links: HashMap<(SpiffeId, SpiffeId), Link>,
}

/// The network as one caller sees it.
struct Outlook {
    network: Arc<Network>,
    caller: SpiffeId,
}

impl Network {
    pub(super) fn resolver(self: &Arc<Self>, caller: &SpiffeId) -> Arc<dyn Resolver> {
        Arc::new(Outlook { network: self.clone(), caller: caller.clone() })
    }

    pub(super) fn place(&self, agent: &SpiffeId, address: Option<SocketAddr>) {
        let mut routes = self.routes.lock();
        routes.agents.insert(agent.clone(), address);
        let inbound = routes.links.iter().filter(|((_, callee), _)| callee == agent);
        inbound.for_each(|(_, link)| link.lead_to(address));
    }

    /// `None` if `callee` was never an agent here.
    pub(super) fn link(&self, caller: &SpiffeId, callee: &SpiffeId) -> io::Result<Option<Link>> {
        let Routes { agents, links } = &mut *self.routes.lock();
        let Some(address) = agents.get(callee) else { return Ok(None) };
        Ok(Some(match links.entry((caller.clone(), callee.clone())) {
            Entry::Occupied(link) => link.get().clone(),
            Entry::Vacant(place) => place.insert(Link::open(*address)?).clone(),
        }))
    }

    async fn address(&self, link: &Link, callee: &SpiffeId) -> Result<Address, BoxError> {
        let address = match link.fault() {
            Some(Fault::Unresolvable) => return Err("the test made it so".into()),
            Some(Fault::Impostor) => self.impostor(callee.trust_domain()).await?,
            _ => link.address()?,
        };
        Ok(address.try_into()?)
    }

    async fn impostor(&self, domain: &TrustDomain) -> Result<SocketAddr, BoxError> {
        let mut impostors = self.impostors.lock().await;
        if let Some(server) = impostors.get(domain) {
            return Ok(server.local_addr());
        }
        let identity =
            self.trust.lock().identity(&format!("spiffe://{domain}/test-kit/impostor").parse()?)?;
        let listener = Listener::bind(FREE_PORT, identity, ServerSettings::default()).await?;
        let server = listener.serve(|_, _| async { http::Response::new(String::from("an impostor")) });
        Ok(impostors.entry(domain.clone()).or_insert(server).local_addr())
    }
}

#[async_trait]
impl Resolver for Outlook {
    async fn resolve(&self, id: &SpiffeId) -> Result<Address, ResolveError> {
        let link = self.network.link(&self.caller, id).map_err(ResolveError::unavailable)?;
        self.network.address(&link.ok_or(ResolveError::Unknown)?, id).await.map_err(ResolveError::unavailable)
    }
}
