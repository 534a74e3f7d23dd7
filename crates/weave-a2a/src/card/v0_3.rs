//! A card's 0.3 members. All follow from its 1.0 members, so a signature over those vouches for these.

use serde_json::{Value, json};

use super::{
    read::{Object, rename},
    security::KINDS,
};
use crate::{AgentCard, wire};

const V0_3_MEMBERS: [&str; 6] = [
    "url",
    "preferredTransport",
    "protocolVersion",
    "additionalInterfaces",
    "supportsAuthenticatedExtendedCard",
    "security",
];

impl AgentCard {
    /// The card as A2A 0.3 has it. Signatures cover the 1.0 form, and are left out.
    pub fn to_v0_3(&self) -> Value {
        let mut card = self.with_v0_3_members();
        remove(&mut card, &["supportedInterfaces", "securityRequirements", "signatures"]);
        remove(&mut card["capabilities"], &["extendedAgentCard"]);
        skills(&mut card).for_each(|skill| remove(skill, &["securityRequirements"]));
        schemes(&mut card).for_each(|scheme| scheme.retain(|key, _| !is_kind(key)));
        card
    }

    /// The card for readers of both versions.
    pub(crate) fn with_v0_3_members(&self) -> Value {
        merged(json!(self))
    }
}

/// The 1.0 card that `published` was merged from, if its 0.3 members are exactly those that follow from it.
pub(super) fn unmerged(published: &Value) -> Option<Value> {
    let mut card = published.clone();
    remove(&mut card, &V0_3_MEMBERS);
    skills(&mut card).for_each(|skill| remove(skill, &["security"]));
    schemes(&mut card).for_each(|scheme| scheme.retain(|key, _| is_kind(key)));
    (card != *published && merged(card.clone()) == *published).then_some(card)
}

fn merged(mut card: Value) -> Value {
    let mut members = interface_members(&card["supportedInterfaces"]);
    if let Some(flag) = card["capabilities"].get("extendedAgentCard") {
        members.insert("supportsAuthenticatedExtendedCard".into(), flag.clone());
    }
    if let Some(card) = card.as_object_mut() {
        card.extend(members);
    }
    add_security(&mut card);
    skills(&mut card).for_each(add_security);
    schemes(&mut card).for_each(add_flat_members);
    card
}

fn interface_members(interfaces: &Value) -> Object {
    let offers = || interfaces.as_array().into_iter().flatten();
    let is_v0_3 = |offer: &&Value| {
        matches!(offer["protocolVersion"].as_str().map(wire::major_minor), Some("0.3" | "0.2"))
    };
    // A server of this crate answers both versions at its JSON-RPC address.
    let main =
        offers().find(is_v0_3).or_else(|| offers().find(|offer| offer["protocolBinding"] == "JSONRPC"));
    let mut members = Object::new();
    let Some(main) = main else { return members };
    members.insert("url".into(), main["url"].clone());
    members.insert("preferredTransport".into(), main["protocolBinding"].clone());
    members.insert("protocolVersion".into(), "0.3.0".into());
    let all: Vec<_> = (offers().filter(is_v0_3))
        .map(|offer| json!({"url": offer["url"], "transport": offer["protocolBinding"]}))
        .collect();
    if all.len() > 1 {
        members.insert("additionalInterfaces".into(), all.into());
    }
    members
}

fn add_security(holder: &mut Value) {
    let Some(requirements) = holder["securityRequirements"].as_array() else { return };
    let flat = |requirement: &Value| -> Object {
        let schemes = requirement["schemes"].as_object().into_iter().flatten();
        schemes
            .map(|(name, scopes)| (name.clone(), scopes.get("list").cloned().unwrap_or(json!([]))))
            .collect()
    };
    holder["security"] = requirements.iter().map(flat).collect();
}

fn add_flat_members(scheme: &mut Object) {
    for (kind, member) in KINDS {
        if let Some(Value::Object(mut flat)) = scheme.get(member).cloned() {
            rename(&mut flat, "location", "in");
            flat.insert("type".into(), kind.into());
            scheme.extend(flat);
        }
    }
}

fn skills(card: &mut Value) -> impl Iterator<Item = &mut Value> {
    card.get_mut("skills").and_then(Value::as_array_mut).into_iter().flatten()
}

fn schemes(card: &mut Value) -> impl Iterator<Item = &mut Object> {
    let schemes = card.get_mut("securitySchemes").and_then(Value::as_object_mut);
    schemes.into_iter().flat_map(Object::values_mut).filter_map(Value::as_object_mut)
}

fn is_kind(key: &str) -> bool {
    KINDS.iter().any(|(_, member)| *member == key)
}

fn remove(holder: &mut Value, keys: &[&str]) {
    if let Some(members) = holder.as_object_mut() {
        members.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
