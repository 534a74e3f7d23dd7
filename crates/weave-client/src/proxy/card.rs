//! Makes an agent's cards describe the proxy.

use std::sync::Arc;

use weave_a2a::{AgentCard, AgentInterface, Binding, Response};

use super::OwnHost;
use crate::MESSAGE_SIGNING_EXTENSION;

/// A gRPC address has no scheme and no path. Google ADK refuses a card that has one, and it cannot name a peer.
pub(super) const HTTP_BINDINGS: &[Binding] = &[Binding::JsonRpc, Binding::Rest, Binding::JsonRpcV0_3];

/// Points a card at `path`, which is empty or starts with a slash. Any other response is left as it is.
pub fn served_at(host: &OwnHost, path: &str, response: Response) -> Response {
    served_on(HTTP_BINDINGS, host, path, response)
}

pub(super) fn served_on(bindings: &[Binding], host: &OwnHost, path: &str, response: Response) -> Response {
    let Response::Card(card) = response else { return response };
    let url = format!("http://{}{path}", host.as_str());
    Response::Card(rewritten(bindings, &url, host.as_str(), Arc::unwrap_or_clone(card)).into())
}

/// Points `card` at `url`, which has no slash at its end. It then asks for no credential.
pub fn card_at(url: &str, card: AgentCard) -> AgentCard {
    rewritten(HTTP_BINDINGS, url, "", card)
}

fn rewritten(bindings: &[Binding], url: &str, grpc_address: &str, mut card: AgentCard) -> AgentCard {
    card.supported_interfaces = vec![
        AgentInterface::new(format!("{url}/"), "JSONRPC", "1.0"),
        AgentInterface::new(url, "HTTP+JSON", "1.0"),
        AgentInterface::new(grpc_address, "GRPC", "1.0"),
        AgentInterface::new(format!("{url}/"), "JSONRPC", "0.3"),
    ];
    card.keep_bindings(bindings);
    // The proxy authenticates for its clients, and passes on no credential of theirs.
    card.security_schemes.clear();
    card.security_requirements.clear();
    for skill in &mut card.skills {
        skill.security_requirements.clear();
    }
    card.capabilities.extensions.retain(|extension| extension.uri != MESSAGE_SIGNING_EXTENSION);
    card.signatures.clear();
    card
}
