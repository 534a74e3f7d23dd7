//! What a Weave agent's card says beside A2A's own members, and its signature.

mod signing;

use serde_json::{Map, Value};
use weave_a2a::{
    AgentCard, AgentExtension, AgentInterface, MutualTlsScheme, Scopes, SecurityRequirement, SecurityScheme,
    WEAVE_EXTENSION,
};
use weave_id::SpiffeId;

pub use self::signing::{CardError, OwnCard, sign_card, verify_card};

const TEXT: &str = "text/plain";
const JSON: &str = "application/json";
const SCHEME: &str = "spiffe";
const SCHEMAS: &str = "skills";
const DEFAULT_SKILL: &str = "defaultSkill";

/// What the card of any agent with that ID at `origin` says: its bindings, and how to authenticate.
pub fn base_card(id: &SpiffeId, origin: &str) -> AgentCard {
    let mut ours = AgentExtension::default();
    ours.uri = WEAVE_EXTENSION.into();
    ours.description = "SPIFFE ID, skill schemas, idempotent sends and resumable streams.".into();
    ours.params.insert("spiffeId".into(), id.as_str().into());

    let mut chain = AgentExtension::default();
    chain.uri = crate::chain::CHAIN_EXTENSION.into();
    chain.description = "A signed chain that says on whose behalf a call is made.".into();

    let mut card = AgentCard::default();
    card.supported_interfaces = interfaces(origin);
    card.capabilities.streaming = Some(true);
    card.capabilities.extended_agent_card = Some(true);
    card.capabilities.extensions = vec![ours, chain];
    card.default_input_modes = vec![JSON.into(), TEXT.into()];
    card.default_output_modes = card.default_input_modes.clone();

    // Some SDKs drop empty values before they check a signature, so neither of these may be empty.
    let mut scheme = MutualTlsScheme::default();
    scheme.description = "An X.509-SVID from a trust domain that this agent allows.".into();
    let mut scopes = Scopes::default();
    scopes.list = vec!["x509-svid".into()];
    let mut requirement = SecurityRequirement::default();
    requirement.schemes.insert(SCHEME.into(), scopes);
    card.security_schemes.insert(SCHEME.into(), SecurityScheme::MutualTls(scheme));
    card.security_requirements = vec![requirement];
    card
}

/// Publishes the `inputSchema` and `outputSchema` of each skill, by its name.
pub fn set_schemas(card: &mut AgentCard, skills: Map<String, Value>) {
    if let Some(ours) = card.capabilities.extensions.iter_mut().find(|found| found.uri == WEAVE_EXTENSION) {
        ours.params.insert(SCHEMAS.into(), skills.into());
    }
}

/// Names the skill that runs when a message names none.
pub fn set_default_skill(card: &mut AgentCard, name: Option<&str>) {
    if let Some(ours) = card.capabilities.extensions.iter_mut().find(|found| found.uri == WEAVE_EXTENSION) {
        ours.params.extend(name.map(|name| (DEFAULT_SKILL.into(), name.into())));
    }
}

/// The card with no trace of any skill but these.
pub fn narrowed(card: &AgentCard, skills: &[&str]) -> AgentCard {
    let mut card = card.clone();
    card.skills.retain(|skill| skills.contains(&skill.id.as_str()));
    if let Some(ours) = card.capabilities.extensions.iter_mut().find(|found| found.uri == WEAVE_EXTENSION) {
        if let Some(Value::Object(schemas)) = ours.params.get_mut(SCHEMAS) {
            schemas.retain(|name, _| skills.contains(&name.as_str()));
        }
        ours.params.retain(|key, name| key != DEFAULT_SKILL || skills.iter().any(|skill| name == skill));
    }
    card
}

/// The skill that a card says will run when a message names none.
pub fn default_skill(card: &AgentCard) -> Option<&str> {
    match card.skills.as_slice() {
        [only] => Some(&only.id),
        _ => card.extension(WEAVE_EXTENSION)?.params.get(DEFAULT_SKILL)?.as_str(),
    }
}

/// Whether a card says that a skill reads a message's text and not its data.
pub fn takes_text(card: &AgentCard, skill: &str) -> bool {
    schema(card, skill, "inputSchema").is_some_and(|schema| schema["type"] == "string")
}

/// A skill's `inputSchema` or `outputSchema`.
pub fn schema<'a>(card: &'a AgentCard, skill: &str, which: &str) -> Option<&'a Value> {
    card.extension(WEAVE_EXTENSION)?.params.get(SCHEMAS)?.get(skill)?.get(which)
}

/// Clients take the first that they speak. They append paths to the REST address as plain text.
fn interfaces(origin: &str) -> Vec<AgentInterface> {
    let json_rpc = |version| AgentInterface::new(format!("{origin}/"), "JSONRPC", version);
    let mut interfaces = vec![json_rpc("1.0"), AgentInterface::new(origin, "HTTP+JSON", "1.0")];
    if cfg!(feature = "grpc")
        && let Ok(url) = origin.parse::<http::Uri>()
        && let Some(host) = url.host()
    {
        interfaces.push(AgentInterface::new(
            format!("{host}:{}", url.port_u16().unwrap_or(443)),
            "GRPC",
            "1.0",
        ));
    }
    interfaces.push(json_rpc("0.3"));
    interfaces
}
