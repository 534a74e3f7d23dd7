//! The tools that callers are offered, and the card that shows them.

use std::sync::Arc;

use serde_json::{Map, json};
use weave_a2a::{AgentCard, AgentSkill, Error, Message};
use weave_agent::{FoundCapability, worker::unknown_skill};
use weave_guard::card::{self, OwnCard};
use weave_identity::Identity;

use crate::{
    Skill,
    settings::{NAME_RULE, is_skill_name},
};

/// Callers read no card of over 1 MiB, and a tool's schemas may be large.
const MAX_CARD_BYTES: usize = 768 << 10;

pub(super) struct ToolOffer {
    pub(super) card: Arc<OwnCard>,
}

impl ToolOffer {
    pub(super) fn new(
        tools: &[FoundCapability],
        declared: &[Skill],
        base: &AgentCard,
        identity: &Identity,
    ) -> Self {
        for missing in declared.iter().filter(|skill| tools.iter().all(|tool| tool.name != skill.id())) {
            tracing::warn!(
                skill = missing.id(),
                "a skill is not offered: the server has no such tool, or it is withheld"
            );
        }
        let (mut card, mut schemas, mut bytes) = (base.clone(), Map::new(), 0);
        for tool in tools {
            let listed = declared.iter().find(|skill| skill.id() == tool.name);
            if listed.is_none() && !declared.is_empty() {
                continue;
            }
            let skill = described(tool, listed);
            let mut its_schemas = json!({"inputSchema": tool.input_schema});
            if let Some(schema) = &tool.output_schema {
                its_schemas["outputSchema"] = schema.clone();
            }
            let size = json!([skill, its_schemas]).to_string().len();
            if !is_skill_name(&tool.name) {
                tracing::warn!(tool = tool.name, "a tool is not offered: {NAME_RULE}");
            } else if bytes + size > MAX_CARD_BYTES {
                tracing::warn!(
                    tool = tool.name,
                    "a tool is not offered: the card is full; list fewer in sidecar.skills"
                );
            } else {
                bytes += size;
                schemas.insert(tool.name.clone(), its_schemas);
                card.skills.push(skill);
            }
        }
        // A tool that is left when another is withheld must not get the messages that name none.
        let default = match declared {
            [only] => Some(only),
            _ => declared.iter().find(|skill| skill.is_default),
        };
        card::set_default_skill(&mut card, default.map(Skill::id).filter(|id| schemas.contains_key(*id)));
        card::set_schemas(&mut card, schemas);
        Self { card: Arc::new(OwnCard::new(card, identity.clone())) }
    }

    pub(super) fn default_name(&self) -> Option<&str> {
        card::default_skill(self.card.unsigned())
    }

    pub(super) fn has(&self, tool: &str) -> bool {
        self.names().any(|name| name == tool)
    }

    /// The tool that a first message asks for.
    pub(super) fn select<'a>(&'a self, message: &'a Message) -> Result<&'a str, Error> {
        let named = message.skill()?;
        named
            .or(self.default_name())
            .filter(|tool| self.has(tool))
            .ok_or_else(|| unknown_skill(named, self.names()))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.card.unsigned().skills.iter().map(|skill| skill.id.as_str())
    }
}

/// The protocol requires a description and tags, so missing ones fall back to the name.
fn described(tool: &FoundCapability, listed: Option<&Skill>) -> AgentSkill {
    let mut descriptions = listed.map(|skill| &skill.description).into_iter().chain([&tool.description]);
    let mut skill = AgentSkill::default();
    (skill.id, skill.name) = (tool.name.clone(), tool.name.clone());
    skill.description.clone_from(descriptions.find(|text| !text.is_empty()).unwrap_or(&tool.name));
    skill.tags = if tool.tags.is_empty() { vec![tool.name.clone()] } else { tool.tags.clone() };
    skill.input_modes = vec!["application/json".into()];
    skill
}
