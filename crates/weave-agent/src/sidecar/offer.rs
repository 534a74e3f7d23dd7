//! What the upstream's card offers, and the card that callers get in its place.

use std::time::Duration;

use bytes::Bytes;
use weave_a2a::{
    Activation, AgentCard, AgentInterface, AgentSkill, Binding, Error, IRONBOOK_EXTENSION, Message,
};

use super::Skill;
use crate::direct::loopback_of;
use crate::{
    MESSAGE_SIGNING_EXTENSION, OWN_METHODS,
    capability::{MAX_NAME_BYTES, unknown_skill},
    card,
    signing::OwnCard,
};

pub(super) const NAME_RULE: &str =
    "a skill's ID has 1 to 64 bytes, no control character, and is not the name of an operation";
/// Policy's action for a task that names no skill, where the upstream alone picks one.
pub(crate) const ANY_SKILL: &str = "SendMessage";
/// These are actions too, so policy could not tell a skill of the same name from them.
const OPERATIONS: [&str; 11] = [
    ANY_SKILL,
    "SendStreamingMessage",
    "GetTask",
    "ListTasks",
    "CancelTask",
    "SubscribeToTask",
    crate::push::OPERATION,
    "GetTaskPushNotificationConfig",
    "ListTaskPushNotificationConfigs",
    "DeleteTaskPushNotificationConfig",
    "GetExtendedAgentCard",
];

pub(crate) struct Offer {
    /// The upstream's own card.
    pub(super) published: Bytes,
    pub(super) binding: Binding,
    pub(super) streams: bool,
    pub(crate) card: OwnCard,
    /// Every skill that the upstream says it has, offered or not.
    pub(super) card_skills: Vec<String>,
    skills: Vec<Skill>,
    default: Option<String>,
    extensions: Vec<String>,
}

impl Offer {
    pub(super) fn new(published: Bytes, base: &OwnCard, declared: &[Skill]) -> Result<Self, String> {
        let (mut theirs, binding) = read_card(&published)?;
        let skills = if declared.is_empty() { listed(&theirs) } else { declared.to_vec() };
        let default = match skills.as_slice() {
            [only] => Some(only.info.name()),
            _ if declared.is_empty() => Some(ANY_SKILL),
            _ => skills.iter().find(|skill| skill.info.is_default).map(|skill| skill.info.name()),
        };
        // The guard answers these itself, and their data stops there.
        theirs.capabilities.extensions.retain(|extension| {
            base.unsigned.extension(&extension.uri).is_none()
                && ![MESSAGE_SIGNING_EXTENSION, IRONBOOK_EXTENSION].contains(&extension.uri.as_str())
        });
        let mut card = rewritten(&theirs, &base.unsigned, &skills);
        card::set_default_skill(&mut card, default.filter(|name| *name != ANY_SKILL));
        Ok(Self {
            published,
            binding,
            streams: theirs.capabilities.streaming == Some(true),
            card: OwnCard::new(card, base.identity.clone()),
            card_skills: theirs.skills.into_iter().map(|skill| skill.id).collect(),
            default: default.map(str::to_owned),
            extensions: theirs.capabilities.extensions.into_iter().map(|extension| extension.uri).collect(),
            skills,
        })
    }

    pub(crate) fn default_name(&self) -> Option<&str> {
        self.default.as_deref()
    }

    /// The action of the task that `message` starts, and how long that may take.
    pub(super) fn select<'a>(&'a self, message: &'a Message) -> Result<(&'a str, Option<Duration>), Error> {
        let named = message.skill()?;
        let wanted = named.or(self.default_name());
        match self.skills.iter().find(|skill| Some(skill.info.name()) == wanted) {
            Some(skill) => Ok((skill.info.name(), skill.timeout)),
            None if named.is_none() && wanted.is_some() => Ok((ANY_SKILL, None)),
            None => Err(unknown_skill(named, self.skills.iter().map(|skill| &skill.info))),
        }
    }

    /// Takes up those of the upstream's extensions that the caller asks for.
    pub(crate) fn activate(&self, asked: &Activation) -> impl Iterator<Item = String> {
        self.extensions.iter().filter(|uri| asked.activate(uri)).cloned()
    }
}

/// The card, and the binding to call the upstream by.
pub(super) fn read_card(json: &[u8]) -> Result<(AgentCard, Binding), String> {
    let mut card = AgentCard::read(json).map_err(|error| error.to_string())?;
    card.supported_interfaces.retain(|offer| !offer.protocol_binding.eq_ignore_ascii_case("GRPC"));
    let binding = (card.callable_interface().and_then(AgentInterface::binding))
        .ok_or("it offers neither JSON-RPC nor HTTP+JSON of A2A 1.0, nor JSON-RPC of 0.3")?;
    Ok((card, binding))
}

pub(super) fn is_skill_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.contains(char::is_control)
        && !OPERATIONS.iter().chain(OWN_METHODS).any(|operation| *operation == name)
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
    if base.version == card::DEFAULT_VERSION {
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

fn described(Skill { info, .. }: &Skill, card: &AgentCard) -> AgentSkill {
    let mut skill = card::skill(info);
    if let Some(theirs) = card.skills.iter().find(|theirs| theirs.id == info.name()) {
        take_if_set(&mut skill.name, &theirs.name);
        take_if_set(&mut skill.tags, &theirs.tags);
        skill.examples.clone_from(&theirs.examples);
        if info.description().is_empty() {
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
