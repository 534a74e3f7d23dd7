//! The card, built from the registry.

use serde_json::{Map, json};
use weave_a2a::{
    AgentCard, AgentExtension, AgentInterface, AgentSkill, MutualTlsScheme, Scopes, SecurityRequirement,
    SecurityScheme, WEAVE_EXTENSION,
};
use weave_id::SpiffeId;

use crate::{CapabilityInfo, capability::Registry};

const TEXT: &str = "text/plain";
const JSON: &str = "application/json";
const SCHEME: &str = "spiffe";
const DEFAULT_SKILL: &str = "defaultSkill";

/// How an agent presents itself.
#[derive(Debug, Clone)]
pub(crate) struct Profile {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) version: String,
}

/// The protocol requires descriptions and tags, so missing ones fall back to the name.
pub(crate) fn build(profile: &Profile, id: &SpiffeId, url: &str, registry: &Registry) -> AgentCard {
    let mut card = AgentCard::default();
    card.name.clone_from(&profile.name);
    card.description = or_name(&profile.description, &profile.name);
    card.version.clone_from(&profile.version);
    card.supported_interfaces = vec![AgentInterface::new(format!("{url}/"), "JSONRPC", "1.0")];
    card.capabilities.streaming = Some(true);
    card.capabilities.extensions = vec![extension(id, registry)];
    card.default_input_modes = vec![JSON.into(), TEXT.into()];
    card.default_output_modes = card.default_input_modes.clone();
    card.skills = registry.infos().map(skill).collect();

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

/// The skill that a card says will run when a message names none.
pub(crate) fn default_skill(card: &AgentCard) -> Option<&str> {
    match card.skills.as_slice() {
        [only] => Some(&only.id),
        _ => card.extension(WEAVE_EXTENSION)?.params.get(DEFAULT_SKILL)?.as_str(),
    }
}

/// Whether a card says that a skill reads a message's text and not its data.
pub(crate) fn takes_text(card: &AgentCard, skill: &str) -> bool {
    let schemas = card.extension(WEAVE_EXTENSION).and_then(|extension| extension.params.get("skills"));
    schemas.is_some_and(|schemas| schemas[skill]["inputSchema"]["type"] == "string")
}

fn extension(id: &SpiffeId, registry: &Registry) -> AgentExtension {
    let schemas = |info: &CapabilityInfo| json!({"inputSchema": info.input_schema(), "outputSchema": info.output_schema()});
    let skills: Map<_, _> = registry.infos().map(|info| (info.name().to_owned(), schemas(info))).collect();
    let mut extension = AgentExtension::default();
    extension.uri = WEAVE_EXTENSION.into();
    extension.description = "SPIFFE ID, skill schemas, idempotent sends and resumable streams.".into();
    extension.params.insert("spiffeId".into(), id.as_str().into());
    extension.params.insert("skills".into(), skills.into());
    extension.params.extend(registry.default_name().map(|name| (DEFAULT_SKILL.into(), name.into())));
    extension
}

fn skill(info: &CapabilityInfo) -> AgentSkill {
    let mut skill = AgentSkill::default();
    skill.id = info.name().into();
    skill.name = info.name().into();
    skill.description = or_name(info.description(), info.name());
    skill.tags = if info.tags().is_empty() { vec![info.name().into()] } else { info.tags().into() };
    skill.input_modes = info.input_modes().into();
    skill.output_modes = info.output_modes().into();
    skill
}

fn or_name(description: &str, name: &str) -> String {
    if description.is_empty() { name } else { description }.to_owned()
}
