//! Passes requests on, and makes the agent's cards describe the proxy.

use std::sync::Arc;

use weave::a2a::{AgentCard, AgentInterface, Call, Client, Error, Handler, Request, Response, async_trait};

use super::admission::OwnHost;

/// Only an admitted request has an [`OwnHost`], so no other can get here.
pub(super) struct Forward(pub(super) Client);

#[async_trait]
impl Handler<OwnHost> for Forward {
    async fn handle(&self, call: Call<OwnHost>, request: Request) -> Result<Response, Error> {
        let host = call.caller.as_str().to_owned();
        Ok(match self.0.handle(call.with_caller(()), request).await? {
            Response::Card(card) => Response::Card(served_at(&host, Arc::unwrap_or_clone(card)).into()),
            response => response,
        })
    }
}

fn served_at(host: &str, mut card: AgentCard) -> AgentCard {
    card.supported_interfaces = vec![
        AgentInterface::new(format!("http://{host}/"), "JSONRPC", "1.0"),
        AgentInterface::new(format!("http://{host}"), "HTTP+JSON", "1.0"),
        AgentInterface::new(host, "GRPC", "1.0"),
        AgentInterface::new(format!("http://{host}/"), "JSONRPC", "0.3"),
    ];
    // The proxy authenticates for its clients, and passes on no credential of theirs.
    card.security_schemes.clear();
    card.security_requirements.clear();
    for skill in &mut card.skills {
        skill.security_requirements.clear();
    }
    card.signatures.clear();
    card
}
