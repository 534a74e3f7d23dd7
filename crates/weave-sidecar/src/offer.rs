//! What the upstream's card offers, and the card that callers get in its place.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use weave_a2a::{Activation, AgentCard, AgentSkill, Error, IRONBOOK_EXTENSION, Message};
use weave_agent::{DEFAULT_VERSION, worker::unknown_skill};
use weave_client::{MESSAGE_SIGNING_EXTENSION, plain_http::loopback_of};
use weave_guard::{
    ANY_SKILL,
    card::{self, OwnCard},
};
use weave_identity::Identity;

use crate::{
    Skill,
    client::Interface,
    settings::{NAME_RULE, is_skill_name},
};

pub(crate) struct Offer {
    /// The upstream's own card.
    pub(crate) published: Bytes,
    pub(crate) interface: Interface,
    pub(crate) streams: bool,
    pub(crate) card: Arc<OwnCard>,
    /// Every skill that the upstream says it has, offered or not.
    pub(crate) card_skills: Vec<String>,
    skills: Vec<Skill>,
    default: Option<String>,
    extensions: Vec<String>,
}

impl Offer {
    pub(crate) fn new(
        published: Bytes,
        base: &AgentCard,
        identity: &Identity,
        declared: &[Skill],
    ) -> Result<Self, String> {
        let interface = Interface::read(&published)?;
        let mut theirs = AgentCard::clone(&interface.card);
        let skills = if declared.is_empty() { listed(&theirs) } else { declared.to_vec() };
        let default = match skills.as_slice() {
            [only] => Some(only.id()),
            _ if declared.is_empty() => Some(ANY_SKILL),
            _ => skills.iter().find(|skill| skill.is_default).map(|skill| skill.id()),
        };
        // The guard answers these itself, and their data stops there.
        theirs.capabilities.extensions.retain(|extension| {
            base.extension(&extension.uri).is_none()
                && ![MESSAGE_SIGNING_EXTENSION, IRONBOOK_EXTENSION].contains(&extension.uri.as_str())
        });
        let mut card = rewritten(&theirs, base, &skills);
        card::set_default_skill(&mut card, default.filter(|name| *name != ANY_SKILL));
        Ok(Self {
            published,
            interface,
            streams: theirs.capabilities.streaming == Some(true),
            card: Arc::new(OwnCard::new(card, identity.clone())),
            card_skills: theirs.skills.into_iter().map(|skill| skill.id).collect(),
            default: default.map(str::to_owned),
            extensions: theirs.capabilities.extensions.into_iter().map(|extension| extension.uri).collect(),
            skills,
        })
    }

    pub(crate) fn default_name(&self) -> Option<&str> {
        self.default.as_deref()
    }

    pub(crate) fn has_skill(&self, id: &str) -> bool {
        self.skills.iter().any(|skill| skill.id() == id)
    }

    /// The action of the task that `message` starts, and how long that may take.
    pub(crate) fn select<'a>(&'a self, message: &'a Message) -> Result<(&'a str, Option<Duration>), Error> {
        let named = message.skill()?;
        let wanted = named.or(self.default_name());
        match self.skills.iter().find(|skill| Some(skill.id()) == wanted) {
            Some(skill) => Ok((skill.id(), skill.timeout)),
            None if named.is_none() && wanted.is_some() => Ok((ANY_SKILL, None)),
            None => Err(unknown_skill(named, self.skills.iter().map(Skill::id))),
        }
    }

    /// Takes up those of the upstream's extensions that the caller asks for.
    pub(crate) fn activate(&self, asked: &Activation) -> impl Iterator<Item = String> {
        self.extensions.iter().filter(|uri| asked.activate(uri)).cloned()
    }
}

fn listed(card: &AgentCard) -> Vec<Skill> {
    let (usable, rest): (Vec<_>, Vec<_>) = card.skills.iter().partition(|skill| is_skill_name(&skill.id));
    for skill in rest {
        tracing::warn!(skill = ?skill.id, "a skill of the upstream is not offered: {NAME_RULE}");
    }
    usable.into_iter().map(|skill| Skill::new(&skill.id)).collect()
}

/// Begins with our card, so that no address, security scheme or signature of the upstream's can be left over.
fn rewritten(theirs: &AgentCard, base: &AgentCard, skills: &[Skill]) -> AgentCard {
    let is_remote = |url: &String| url.parse().is_ok_and(|url| loopback_of(&url).is_none());
    let mut card = base.clone();
    // With no description of its own, our card has the name there.
    if base.description == base.name {
        take_if_set(&mut card.description, &theirs.description);
    }
    if base.version == DEFAULT_VERSION {
        take_if_set(&mut card.version, &theirs.version);
    }
    take_if_set(&mut card.name, &theirs.name);
    take_if_set(&mut card.default_input_modes, &theirs.default_input_modes);
    take_if_set(&mut card.default_output_modes, &theirs.default_output_modes);
    card.provider = theirs.provider.clone().filter(|provider| is_remote(&provider.url));
    card.documentation_url = theirs.documentation_url.clone().filter(is_remote);
    card.icon_url = theirs.icon_url.clone().filter(is_remote);
    card.capabilities.extensions.extend(theirs.capabilities.extensions.iter().cloned());
    card.skills = skills.iter().map(|skill| described(skill, theirs)).collect();
    card
}

/// The protocol requires a description and tags, so missing ones fall back to the ID.
fn described(listed: &Skill, card: &AgentCard) -> AgentSkill {
    let (mut skill, id) = (AgentSkill::default(), listed.id().to_owned());
    (skill.id, skill.name, skill.description, skill.tags) = (id.clone(), id.clone(), id.clone(), vec![id]);
    take_if_set(&mut skill.description, &listed.description);
    if let Some(theirs) = card.skills.iter().find(|theirs| theirs.id == listed.id()) {
        take_if_set(&mut skill.name, &theirs.name);
        take_if_set(&mut skill.tags, &theirs.tags);
        skill.examples.clone_from(&theirs.examples);
        if listed.description.is_empty() {
            take_if_set(&mut skill.description, &theirs.description);
        }
        skill.input_modes.clone_from(&theirs.input_modes);
        skill.output_modes.clone_from(&theirs.output_modes);
    }
    skill
}

fn take_if_set<T: Clone + Default + PartialEq>(ours: &mut T, theirs: &T) {
    if *theirs != T::default() {
        ours.clone_from(theirs);
    }
}
