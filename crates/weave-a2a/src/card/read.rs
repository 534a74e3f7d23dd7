//! Brings a card of any generation into its 1.0 form.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::security;
use crate::{AgentCard, Error, wire};

const MAX_CARD_BYTES: usize = 4 << 20;

pub(super) type Object = Map<String, Value>;

impl AgentCard {
    /// Reads a card of any generation, 0.1 to 1.0, of up to 4 MiB. No signature is checked.
    ///
    /// A card may be readable and yet have no [`callable_interface`](Self::callable_interface).
    pub fn read(json: &[u8]) -> Result<Self, Error> {
        from_value(serde_json::from_str(text(json)?).map_err(not_json)?)
    }
}

pub(super) fn text(json: &[u8]) -> Result<&str, Error> {
    if json.len() > MAX_CARD_BYTES {
        return Err(Error::invalid_response(format!("the card is over the limit of {MAX_CARD_BYTES} bytes")));
    }
    let text = str::from_utf8(json).map_err(|_| Error::invalid_response("the card is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

pub(super) fn not_json(error: serde_json::Error) -> Error {
    Error::invalid_response(format!("the card is not valid JSON: {error}"))
}

pub(super) fn from_value(mut value: Value) -> Result<AgentCard, Error> {
    let not_a_card = |reason| Error::invalid_response(format!("this is not an agent card: {reason}"));
    let card = tidy(&mut value).ok_or_else(|| not_a_card("it is not a JSON object"))?;
    if !card.contains_key("supportedInterfaces") {
        if !card.contains_key("name") {
            return Err(not_a_card("it has no `name`"));
        }
        if !has_any(card, &["skills", "capabilities", "protocolVersion", "defaultInputModes"]) {
            return Err(not_a_card("it has no `skills`, `capabilities` or `supportedInterfaces`"));
        }
    }
    interfaces(card)?;
    capabilities(card);
    security::schemes(card);
    security::requirements(card);
    security::authentication(card);
    if let Some(provider @ Value::String(_)) = card.get_mut("provider") {
        *provider = json!({"organization": provider.take()});
    }
    for modes in ["defaultInputModes", "defaultOutputModes"] {
        list(card, modes);
    }
    list(card, "skills").iter_mut().filter_map(tidy).for_each(skill);
    serde_path_to_error::deserialize(value)
        .map_err(|error| invalid(&error.path().to_string(), &error.inner().to_string()))
}

/// Drops an object's nulls and spells its members in camel case. Not for maps whose keys are names.
pub(super) fn tidy(value: &mut Value) -> Option<&mut Object> {
    let object = value.as_object_mut()?;
    object.retain(|_, member| !member.is_null());
    let in_snake_case: Vec<String> = object.keys().filter(|key| key.contains('_')).cloned().collect();
    for key in in_snake_case {
        let member = object.remove(&key).unwrap_or_default();
        object.entry(camel_case(&key)).or_insert(member);
    }
    Some(object)
}

/// The items of a member that should be a list, without nulls. A lone item becomes a list of one.
pub(super) fn list<'a>(object: &'a mut Object, key: &str) -> &'a mut [Value] {
    let Some(member) = object.get_mut(key) else { return &mut [] };
    let mut items = match member.take() {
        Value::Array(items) => items,
        lone => vec![lone],
    };
    items.retain(|item| !item.is_null());
    *member = items.into();
    member.as_array_mut().map(Vec::as_mut_slice).unwrap_or_default()
}

/// Moves a member to its 1.0 name, unless the card has that too.
pub(super) fn rename(object: &mut Object, old: &str, new: &str) {
    if let Some(member) = object.remove(old) {
        object.entry(new).or_insert(member);
    }
}

/// `supportedInterfaces` is the whole truth where there is one: a merged card's `url` adds nothing.
fn interfaces(card: &mut Object) -> Result<(), Error> {
    let declared = match card.get("protocolVersion") {
        Some(Value::String(version)) => Some(wire::major_minor(version.trim()).to_owned()),
        Some(_) => return Err(invalid("protocolVersion", "expected a string")),
        None => None,
    };
    if !list(card, "supportedInterfaces").is_empty() {
        for interface in list(card, "supportedInterfaces").iter_mut().filter_map(tidy) {
            rename(interface, "transport", "protocolBinding");
            interface.entry("protocolVersion").or_insert(declared.as_deref().unwrap_or("1.0").into());
        }
        return Ok(());
    }
    let version = declared.unwrap_or_else(|| undeclared_version(card).to_owned());
    let main = json!({"url": card.get("url"), "transport": card.get("preferredTransport")});
    let (mut offers, mut seen) = (Vec::new(), HashSet::new());
    for offer in std::iter::once(&main).chain(&*list(card, "additionalInterfaces")) {
        let url = match &offer["url"] {
            Value::String(url) => url.trim(),
            Value::Null => "",
            _ => return Err(invalid("url", "expected a string")),
        };
        let binding = offer["transport"].as_str().or(offer["protocolBinding"].as_str()).unwrap_or("JSONRPC");
        if !url.is_empty() && seen.insert((url, binding.to_ascii_uppercase())) {
            offers.push(json!({"url": url, "protocolBinding": binding, "protocolVersion": version}));
        }
    }
    card.insert("supportedInterfaces".into(), offers.into());
    Ok(())
}

/// Only its `authentication` block gives a 0.1 card away. Otherwise silence means 0.3, as in a request.
fn undeclared_version(card: &Object) -> &'static str {
    let later = ["securitySchemes", "security", "preferredTransport", "supportsAuthenticatedExtendedCard"];
    if card.contains_key("authentication") && !has_any(card, &later) { "0.1" } else { "0.3" }
}

fn capabilities(card: &mut Object) {
    let has_extended_card = card.remove("supportsAuthenticatedExtendedCard");
    let Some(capabilities) = tidy(card.entry("capabilities").or_insert(json!({}))) else { return };
    if let Some(flag) = has_extended_card {
        capabilities.entry("extendedAgentCard").or_insert(flag);
    }
    for flag in ["streaming", "pushNotifications", "extendedAgentCard"] {
        boolean(capabilities, flag);
    }
    for extension in list(capabilities, "extensions").iter_mut().filter_map(tidy) {
        boolean(extension, "required");
    }
}

fn skill(skill: &mut Object) {
    for key in ["tags", "inputModes", "outputModes"] {
        list(skill, key);
    }
    for example in list(skill, "examples").iter_mut().filter(|example| !example.is_string()) {
        *example = example.to_string().into();
    }
    security::requirements(skill);
}

/// Reads `"True"` and `"false"`. Any other text is left to be refused.
fn boolean(object: &mut Object, key: &str) {
    if let Some(member) = object.get_mut(key)
        && let Some(flag) = member.as_str().and_then(|text| text.to_ascii_lowercase().parse::<bool>().ok())
    {
        *member = flag.into();
    }
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}

fn has_any(object: &Object, keys: &[&str]) -> bool {
    keys.iter().any(|key| object.contains_key(*key))
}

fn invalid(path: &str, problem: &str) -> Error {
    Error::invalid_response(format!("the card's `{path}` is not valid: {problem}"))
}
