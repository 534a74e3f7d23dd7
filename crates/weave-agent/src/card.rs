//! The card, built from the capabilities.

use serde_json::{Map, json};
use weave_a2a::{AgentCard, AgentSkill};
use weave_guard::card::{base_card, set_default_skill, set_schemas};
use weave_id::SpiffeId;

use crate::{CapabilityInfo, capability::Registry, extensions::Extensions};

/// The version on the card of an agent that is given none.
pub const DEFAULT_VERSION: &str = "1.0.0";

/// How an agent presents itself.
#[derive(Debug, Clone)]
pub(crate) struct Profile {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) version: String,
}

/// The protocol requires descriptions and tags, so missing ones fall back to the name.
pub(crate) fn build(
    profile: &Profile,
    id: &SpiffeId,
    origin: &str,
    registry: &Registry,
    extensions: &Extensions,
    has_push: bool,
) -> AgentCard {
    let mut card = base_card(id, origin);
    card.name.clone_from(&profile.name);
    card.description = or_name(&profile.description, &profile.name);
    card.version.clone_from(&profile.version);
    card.capabilities.push_notifications = Some(has_push);
    card.skills = registry.infos().map(skill).collect();

    let schemas = |info: &CapabilityInfo| json!({"inputSchema": info.input_schema(), "outputSchema": info.output_schema()});
    let skills: Map<_, _> = registry.infos().map(|info| (info.name().to_owned(), schemas(info))).collect();
    set_schemas(&mut card, skills);
    set_default_skill(&mut card, registry.default_name());
    card.capabilities.extensions.extend(extensions.declarations());
    card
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
