//! Which link and which binding carry a call.

use std::sync::Arc;

use weave_a2a::{AgentInterface, Binding, Client, Error, ErrorKind, Remote};
use weave_guard::ExternalPeer;
use weave_id::SpiffeId;

use super::{Shared, link::MutualTls};
use crate::external::Https;

/// Whom to call, and how if the choice is not left to its card.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub(super) target: SpiffeId,
    pub(super) binding: Option<Binding>,
}

impl Shared {
    /// The roster alone chooses the link, so no failure of mutual TLS can lead to ordinary HTTPS.
    pub(super) fn remote(&self, route: &Route) -> Remote {
        self.remotes.get_with_by_ref(route, || {
            let settings = self.settings.remote.clone();
            let settings = route.binding.into_iter().fold(settings, |settings, one| settings.binding(one));
            let (transport, target) = (self.transport.clone(), route.target.clone());
            match self.policy.roster().external(&target) {
                Some(peer) => Remote::new(self.external_link(peer), settings),
                None => Remote::new(MutualTls { transport, target }, settings),
            }
        })
    }

    pub(super) fn external_link(&self, peer: &Arc<ExternalPeer>) -> Https {
        let new = || Https::new(peer.clone(), self.transport.identity().clone());
        self.external_links.get_with_by_ref(peer.id(), new)
    }

    /// What to use in place of `remote` for an external peer that prefers gRPC. Such agents serve it on
    /// another port or host, where the credential must not go.
    pub(super) async fn detour(&self, route: &Route, remote: &Remote) -> Result<Option<Remote>, Error> {
        let Some(peer) = self.policy.roster().external(&route.target) else { return Ok(None) };
        let is_json =
            |binding: &Binding| matches!(binding, Binding::JsonRpc | Binding::Rest | Binding::JsonRpcV0_3);
        let refusal = || {
            let problem = format!("external peer `{}` can be called over JSON-RPC or REST only", peer.name());
            Error::new(ErrorKind::VersionNotSupported, problem)
        };
        if let Some(chosen) = &route.binding {
            return if is_json(chosen) { Ok(None) } else { Err(refusal()) };
        }
        let card = Client::new(remote.clone()).card().await?;
        if card.callable_interface().and_then(AgentInterface::binding).as_ref().is_none_or(is_json) {
            return Ok(None);
        }
        let offers = card.supported_interfaces.iter().filter_map(AgentInterface::binding).filter(is_json);
        let binding = offers.min_by_key(|binding| *binding == Binding::JsonRpcV0_3).ok_or_else(refusal)?;
        Ok(Some(self.remote(&Route { target: route.target.clone(), binding: Some(binding) })))
    }
}
