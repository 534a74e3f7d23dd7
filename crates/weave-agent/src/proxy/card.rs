//! Makes an agent's cards describe the proxy.

use std::sync::Arc;

use weave_a2a::{AgentInterface, Response};

use super::OwnHost;
use crate::MESSAGE_SIGNING_EXTENSION;

/// Points a card at `path`, which is empty or starts with a slash. Any other response is left as it is.
pub(crate) fn served_at(host: &OwnHost, path: &str, response: Response) -> Response {
    let Response::Card(card) = response else { return response };
    let (mut card, host) = (Arc::unwrap_or_clone(card), host.as_str());
    // A gRPC address has no room for a path.
    let has_grpc = cfg!(feature = "grpc") && path.is_empty();
    let interfaces = [
        Some(AgentInterface::new(format!("http://{host}{path}/"), "JSONRPC", "1.0")),
        Some(AgentInterface::new(format!("http://{host}{path}"), "HTTP+JSON", "1.0")),
        has_grpc.then(|| AgentInterface::new(host, "GRPC", "1.0")),
        Some(AgentInterface::new(format!("http://{host}{path}/"), "JSONRPC", "0.3")),
    ];
    card.supported_interfaces = interfaces.into_iter().flatten().collect();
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
