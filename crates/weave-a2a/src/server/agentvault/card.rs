use http::Uri;
use serde_json::{Value, json};

use crate::{AgentCard, AgentSkill, Error, ErrorKind, WEAVE_EXTENSION, json::object};

pub(super) fn write(card: &AgentCard) -> Result<Value, Error> {
    let schemas = card.extension(WEAVE_EXTENSION).and_then(|extension| extension.params.get("skills"));
    let skill = |skill: &AgentSkill| {
        let schema = |name: &str| schemas.and_then(|schemas| schemas[&skill.id][name].as_object());
        object! {
            "id": skill.id, "name": skill.name, "description": skill.description;
            "input_schema": schema("inputSchema"), "output_schema": schema("outputSchema"),
        }
    };
    Ok(json!({
        "schemaVersion": "1.0",
        "humanReadableId": card.name,
        "agentVersion": card.version,
        "name": card.name,
        "description": card.description,
        "url": url(card)?,
        "provider": {"name": card.provider.as_ref().map_or(&card.name, |provider| &provider.organization)},
        "capabilities": {
            "a2aVersion": "1.0",
            "supportedMessageParts": ["text", "data", "file"],
            "supportsPushNotifications": false,
        },
        // The dialect has no name for mutual TLS, and no header plays a part.
        "authSchemes": [{"scheme": "none"}],
        "skills": card.skills.iter().map(skill).collect::<Value>(),
    }))
}

/// The client takes only `https://` and `http://localhost`, so a loopback address goes by that name.
fn url(card: &AgentCard) -> Result<String, Error> {
    let over_http = card.supported_interfaces.iter().filter(|offer| offer.protocol_binding != "GRPC");
    let mut urls = over_http.filter_map(|offer| {
        let url: Uri = offer.url.parse().ok()?;
        let origin = match (url.scheme_str()?, url.host()?) {
            ("https", host) => format!("https://{host}"),
            ("http", "localhost" | "127.0.0.1" | "[::1]") => "http://localhost".into(),
            _ => return None,
        };
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Some(format!("{origin}{port}{}/a2a", url.path().trim_end_matches('/')))
    });
    urls.next().ok_or_else(|| {
        Error::new(ErrorKind::UnsupportedOperation, "AgentVault needs an agent at https:// or on localhost")
    })
}
