//! The routes that a gateway was given. Each is a protected resource, as RFC 9728 has them.

use http::{HeaderMap, Response, StatusCode, header::ORIGIN};
use serde_json::{Value, json};
use weave_a2a::Body;
use weave_agent::AgentHandle;
use weave_client::{
    Requester,
    proxy::{self, Route},
};

use crate::{GatewaySettings, oauth::METADATA_PATH, token::Person};

pub(crate) struct Resources {
    pub(crate) routes: proxy::Routes,
    agent: AgentHandle,
    url: String,
    issuers: Vec<String>,
    /// The first issuer's, since that is the one which a client picks. Another may refuse scopes that it lacks.
    scopes: Vec<String>,
}

impl Resources {
    pub(crate) fn new(
        settings: &GatewaySettings,
        url: &str,
        routes: proxy::Routes,
        agent: &AgentHandle,
    ) -> Self {
        // RFC 6750 allows no other characters, and these cannot end the quotes of a challenge.
        let is_scope =
            |scope: &&String| scope.bytes().all(|it| it.is_ascii_graphic() && !b"\"\\".contains(&it));
        let scopes = settings.issuers.iter().take(1).flat_map(|issuer| &issuer.scopes);
        Self {
            routes,
            agent: agent.clone(),
            url: url.to_owned(),
            issuers: settings.issuers.iter().map(|issuer| issuer.url.clone()).collect(),
            scopes: scopes.filter(is_scope).cloned().collect(),
        }
    }

    /// The document at `path`, if that is the well-known path followed by a route's.
    pub(crate) fn metadata(&self, path: &str) -> Option<Value> {
        let own_path = path.strip_prefix(METADATA_PATH).filter(|rest| rest.starts_with('/'))?;
        Some(json!({
            "resource": format!("{}/{}", self.url, self.routes.find(own_path)?.name()),
            "authorization_servers": self.issuers,
            "scopes_supported": self.scopes,
            "bearer_methods_supported": ["header"],
        }))
    }

    /// What a 401 says of how to sign in for `route`, or for the rest of the gateway.
    pub(crate) fn challenge(&self, route: Option<&dyn Route>) -> String {
        let metadata = format!(r#"resource_metadata="{}{METADATA_PATH}"#, self.url);
        match route {
            None => format!(r#"{metadata}""#),
            Some(route) if self.scopes.is_empty() => format!(r#"{metadata}/{}""#, route.name()),
            Some(route) => format!(r#"{metadata}/{}", scope="{}""#, route.name(), self.scopes.join(" ")),
        }
    }

    /// MCP has a server refuse such a request, whatever token it brings.
    pub(crate) fn refuse_other_origin(&self, headers: &HeaderMap) -> Option<Response<Body>> {
        let mut origins = headers.get_all(ORIGIN).iter();
        origins.any(|origin| !origin.as_bytes().eq_ignore_ascii_case(self.url.as_bytes())).then(|| {
            proxy::refusal(
                StatusCode::FORBIDDEN,
                "PERMISSION_DENIED",
                "the gateway takes no request from another origin",
            )
        })
    }

    pub(crate) fn requester(&self, person: Person) -> Requester {
        let outbound = self.agent.outbound().for_user_until(person.user, person.expires_at);
        Requester::new(outbound, self.agent.records().clone())
    }
}
