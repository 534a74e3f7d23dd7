//! Makes an agent's cards describe the proxy.

use std::sync::Arc;

use weave_a2a::{AgentInterface, Binding, Response};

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
    let (mut card, host) = (Arc::unwrap_or_clone(card), host.as_str());
    card.supported_interfaces = vec![
        AgentInterface::new(format!("http://{host}{path}/"), "JSONRPC", "1.0"),
        AgentInterface::new(format!("http://{host}{path}"), "HTTP+JSON", "1.0"),
        AgentInterface::new(host, "GRPC", "1.0"),
        AgentInterface::new(format!("http://{host}{path}/"), "JSONRPC", "0.3"),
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
    Response::Card(card.into())
}
