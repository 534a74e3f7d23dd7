//! The card that a configuration alone can describe.

use http::Uri;
use weave_a2a::{
    AgentCard, AgentExtension, AgentInterface, MutualTlsScheme, Scopes, SecurityRequirement, SecurityScheme,
    WEAVE_EXTENSION,
};

use super::{Config, sections::Sections};

const SCHEME: &str = "spiffe";

impl Config {
    /// The agent's card, as far as it is known offline: its skills are the declared capabilities, and it has
    /// no signature and none of the schemas or extensions that come from code.
    pub fn card(&self) -> AgentCard {
        let Sections { agent, push, server, .. } = &*self.sections;
        let mut card = AgentCard::default();
        card.name.clone_from(&agent.name);
        let description = agent.description.as_ref().filter(|text| !text.is_empty());
        card.description.clone_from(description.unwrap_or(&agent.name));
        card.version = agent.version.as_deref().unwrap_or("1.0.0").to_owned();
        card.supported_interfaces = interfaces(&server.url());
        card.capabilities.streaming = Some(true);
        card.capabilities.push_notifications = Some(push.is_enabled());
        card.capabilities.extended_agent_card = Some(true);
        card.default_input_modes = vec!["application/json".into(), "text/plain".into()];
        card.default_output_modes = card.default_input_modes.clone();
        card.skills = agent.capabilities.skills();

        let mut extension = AgentExtension::default();
        extension.uri = WEAVE_EXTENSION.into();
        extension.description = "SPIFFE ID, skill schemas, idempotent sends and resumable streams.".into();
        extension.params.insert("spiffeId".into(), self.id.as_str().into());
        card.capabilities.extensions = vec![extension];

        let mut scheme = MutualTlsScheme::default();
        scheme.description = "An X.509-SVID from a trust domain that this agent allows.".into();
        card.security_schemes.insert(SCHEME.into(), SecurityScheme::MutualTls(scheme));
        let mut scopes = Scopes::default();
        scopes.list = vec!["x509-svid".into()];
        let mut requirement = SecurityRequirement::default();
        requirement.schemes.insert(SCHEME.into(), scopes);
        card.security_requirements = vec![requirement];
        card
    }
}

fn interfaces(url: &str) -> Vec<AgentInterface> {
    let json_rpc = |version| AgentInterface::new(format!("{url}/"), "JSONRPC", version);
    let grpc = url.parse::<Uri>().ok().filter(|_| cfg!(feature = "grpc")).and_then(|url| {
        let target = format!("{}:{}", url.host()?, url.port_u16().unwrap_or(443));
        Some(AgentInterface::new(target, "GRPC", "1.0"))
    });
    let rest = AgentInterface::new(url, "HTTP+JSON", "1.0");
    [json_rpc("1.0"), rest].into_iter().chain(grpc).chain([json_rpc("0.3")]).collect()
}
