//! The card that a configuration alone can describe.

use weave_a2a::AgentCard;

use super::{Config, sections::Sections};

impl Config {
    /// The agent's card, as far as it is known offline: its skills are the declared capabilities, and it has
    /// no signature and none of the schemas or extensions that come from code.
    pub fn card(&self) -> AgentCard {
        let Sections { agent, push, server, sidecar, .. } = &*self.sections;
        let mut card = weave_agent::base_card(&self.id, &server.url());
        if let Some(bindings) = server.card_bindings() {
            card.keep_bindings(&bindings);
        }
        card.name.clone_from(&agent.name);
        let description = agent.description.as_ref().filter(|text| !text.is_empty());
        card.description.clone_from(description.unwrap_or(&agent.name));
        card.version = agent.version.as_deref().unwrap_or("1.0.0").to_owned();
        card.capabilities.push_notifications = Some(push.is_enabled());
        card.skills = agent.capabilities.skills();
        card.skills.extend(sidecar.iter().flat_map(|sidecar| sidecar.skills()));
        card
    }
}
