//! What the hub keeps of a card.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_a2a::{AgentCard, Error, WEAVE_EXTENSION};

use super::wire::ListedCapability;

const MAX_SKILLS: usize = 512;
/// Over all of a card's skills.
const MAX_TAGS: usize = 2048;
const MAX_TERM_BYTES: usize = 256;

/// The part of a card that discovery shows. Replicas' cards differ in address and signature, but not in this.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Profile {
    /// Of all the rest.
    pub(super) digest: String,
    pub(super) name: String,
    pub(super) description: String,
    pub(super) version: String,
    pub(super) capabilities: Vec<ListedCapability>,
}

impl Profile {
    pub(super) fn of(card: &AgentCard) -> Result<Self, Error> {
        check(card)?;
        let schemas = card.extension(WEAVE_EXTENSION).and_then(|ours| ours.params.get("skills"));
        let schema =
            |skill: &str, side: &str| schemas?.get(skill)?.get(side).filter(|schema| !schema.is_null());
        let capabilities = card.skills.iter().map(|skill| ListedCapability {
            name: skill.id.clone(),
            description: skill.description.clone(),
            tags: skill.tags.clone(),
            input_schema: schema(&skill.id, "inputSchema").cloned(),
            output_schema: schema(&skill.id, "outputSchema").cloned(),
        });
        let mut profile = Self {
            digest: String::new(),
            name: card.name.clone(),
            description: card.description.clone(),
            version: card.version.clone(),
            capabilities: capabilities.collect(),
        };
        profile.digest = weave_tasks::fingerprint(&json!(profile));
        Ok(profile)
    }

    /// Schemas are most of a card and seldom asked for, so they stay in the store.
    pub(super) fn without_schemas(mut self) -> Self {
        for capability in &mut self.capabilities {
            (capability.input_schema, capability.output_schema) = (None, None);
        }
        self
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.capabilities.iter().map(|capability| capability.name.as_str())
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = &str> {
        self.capabilities.iter().flat_map(|capability| &capability.tags).map(String::as_str)
    }
}

fn check(card: &AgentCard) -> Result<(), Error> {
    let refuse = |problem: String| Err(Error::invalid_field("card.skills", problem));
    let (names, tags) =
        (card.skills.iter().map(|skill| &skill.id), card.skills.iter().flat_map(|skill| &skill.tags));
    if card.skills.len() > MAX_SKILLS || tags.clone().count() > MAX_TAGS {
        return refuse(format!("a card may have {MAX_SKILLS} skills, with {MAX_TAGS} tags in all"));
    }
    if names.clone().chain(tags).any(|term| !(1..=MAX_TERM_BYTES).contains(&term.len())) {
        return refuse(format!("a skill's ID and each tag must have 1 to {MAX_TERM_BYTES} bytes"));
    }
    if names.collect::<BTreeSet<_>>().len() < card.skills.len() {
        return refuse("two skills have one ID".into());
    }
    Ok(())
}
