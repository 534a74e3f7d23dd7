//! The ways in which cards have declared authentication, each brought into the 1.0 one.

use serde_json::{Value, json};

use super::read::{Object, list, rename, tidy};

/// OpenAPI's `type` of each scheme, and the member that holds it in 1.0.
pub(super) const KINDS: [(&str, &str); 5] = [
    ("apiKey", "apiKeySecurityScheme"),
    ("http", "httpAuthSecurityScheme"),
    ("oauth2", "oauth2SecurityScheme"),
    ("openIdConnect", "openIdConnectSecurityScheme"),
    ("mutualTLS", "mtlsSecurityScheme"),
];

/// A scheme of an unknown kind is left out. A requirement that names it stays, and cannot be met.
pub(super) fn schemes(card: &mut Object) {
    let Some(Value::Object(schemes)) = card.get_mut("securitySchemes") else { return };
    schemes.retain(|_, scheme| {
        let Some(members) = tidy(scheme) else { return false };
        if KINDS.iter().any(|(_, member)| members.contains_key(*member)) {
            return true;
        }
        let Some(member) = members.get("type").and_then(Value::as_str).and_then(member_for) else {
            return false;
        };
        rename(members, "in", "location");
        *scheme = json!({member: scheme.take()});
        true
    });
}

/// Of a card or a skill. Both shapes are found under both names.
pub(super) fn requirements(holder: &mut Object) {
    if list(holder, "securityRequirements").is_empty() {
        holder.remove("securityRequirements");
    }
    rename(holder, "security", "securityRequirements");
    for requirement in list(holder, "securityRequirements") {
        let Value::Object(members) = requirement else { continue };
        members.retain(|name, scopes| name != "schemes" || !scopes.is_null());
        if !members.get("schemes").is_some_and(Value::is_object) {
            *requirement = json!({"schemes": requirement.take()});
        }
        for scopes in requirement["schemes"].as_object_mut().into_iter().flat_map(Object::values_mut) {
            if !scopes.is_object() {
                *scopes = json!({"list": scopes.take()});
            }
        }
    }
}

/// 0.1 only names its schemes. Its `credentials` may hold a secret, and are not kept.
pub(super) fn authentication(card: &mut Object) {
    let Some(Value::Object(mut block)) = card.remove("authentication") else { return };
    if card.contains_key("securitySchemes") || card.contains_key("securityRequirements") {
        return;
    }
    rename(&mut block, "type", "schemes");
    let (mut schemes, mut requirements) = (Object::new(), Vec::new());
    for name in list(&mut block, "schemes").iter().filter_map(Value::as_str).map(str::trim) {
        if ["public", "none"].iter().any(|open| open.eq_ignore_ascii_case(name)) {
            requirements.push(json!({}));
            continue;
        }
        let member = member_for(name).unwrap_or("httpAuthSecurityScheme");
        schemes.insert(name.into(), json!({member: {"scheme": name}}));
        requirements.push(json!({"schemes": {name: {}}}));
    }
    if !schemes.is_empty() {
        card.insert("securitySchemes".into(), schemes.into());
        card.insert("securityRequirements".into(), requirements.into());
    }
}

fn member_for(kind: &str) -> Option<&'static str> {
    KINDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(kind)).map(|(_, member)| *member)
}
