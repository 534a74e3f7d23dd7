//! Makes an agent's cards describe the gateway and its sign-in.

use std::sync::Arc;

use weave_a2a::{
    AgentCard, HttpAuthScheme, OpenIdConnectScheme, Response, SecurityRequirement, SecurityScheme,
};
use weave_client::proxy;

use crate::{IssuerSettings, oauth::discovery_url};

const BEARER: &str = "bearer";

/// The ways to sign in, any one of which is enough.
pub(crate) struct Schemes(Vec<(String, SecurityScheme, Vec<String>)>);

impl Schemes {
    pub(crate) fn of(issuers: &[IssuerSettings]) -> Self {
        let open_id = issuers.iter().map(|issuer| {
            let mut scheme = OpenIdConnectScheme::default();
            scheme.open_id_connect_url = discovery_url(&issuer.url);
            scheme.description = format!("An access token for the audience {}.", issuer.audience);
            (issuer.name.clone(), SecurityScheme::OpenIdConnect(scheme), issuer.scopes.clone())
        });
        // For a client that has a token already, and knows nothing of OpenID Connect.
        let mut bearer = HttpAuthScheme::default();
        (bearer.scheme, bearer.bearer_format) = ("Bearer".into(), "JWT".into());
        let bearer = (BEARER.to_owned(), SecurityScheme::HttpAuth(bearer), Vec::new());
        Self(open_id.chain([bearer]).collect())
    }

    /// Points a card at `url`. Any other response is left as it is.
    pub(crate) fn served_at(&self, url: impl FnOnce() -> String, response: Response) -> Response {
        let Response::Card(card) = response else { return response };
        let mut card = proxy::card_at(&url(), Arc::unwrap_or_clone(card));
        for (name, scheme, scopes) in &self.0 {
            card.security_schemes.entry(name.clone()).or_insert_with(|| scheme.clone());
            let mut requirement = SecurityRequirement::default();
            requirement.schemes.entry(name.clone()).or_default().list.clone_from(scopes);
            card.security_requirements.push(requirement);
        }
        Response::Card(card.into())
    }
}

/// All that a stranger learns of any name: how to sign in.
pub(crate) fn placeholder(name: &str) -> Response {
    let mut card = AgentCard::default();
    (card.name, card.version) = (name.to_owned(), "unknown".into());
    card.description = "Ask for this card with an access token to see what the agent offers.".into();
    card.capabilities.streaming = Some(true);
    card.default_input_modes = vec!["text/plain".into(), "application/json".into()];
    card.default_output_modes.clone_from(&card.default_input_modes);
    Response::Card(card.into())
}
