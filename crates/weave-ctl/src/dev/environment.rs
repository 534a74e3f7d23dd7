//! What a command is told through its variables.

use std::{collections::BTreeMap, ffi::OsString, net::SocketAddr};

use serde_json::{Map, Value, json};

use super::plan::{Member, Plan, Upstream};

/// Changes to our own variables. `None` removes one.
pub(super) type Environment = BTreeMap<String, Option<OsString>>;

const PLAIN_LOGS: [(&str, &str); 4] = [
    ("NO_COLOR", "1"),
    ("CARGO_TERM_COLOR", "never"),
    ("PYTHONUNBUFFERED", "1"),
    ("WEAVE_OBSERVABILITY__LOGGING__FORMAT", "text"),
];

/// Settings for production that would contradict the rest.
const CLEARED: [&str; 7] = [
    "WEAVE_IDENTITY__BUNDLE_ENDPOINTS",
    "WEAVE_IDENTITY__SPIFFE_HINT",
    "WEAVE_IDENTITY__CERTIFICATE_PATH",
    "WEAVE_IDENTITY__PRIVATE_KEY_PATH",
    "WEAVE_IDENTITY__CA_CERT_PATH",
    "WEAVE_IDENTITY__FEDERATED_BUNDLES",
    "WEAVE_SERVER__PUBLIC_URL",
];

/// These have the value given here or none. They are never inherited.
const ASSIGNED: [&str; 14] = [
    "HOST",
    "PORT",
    "SPIFFE_ENDPOINT_SOCKET",
    "WEAVE_CONFIG",
    "WEAVE_EGRESS_URL",
    "WEAVE_IDENTITY__PROVIDER",
    "WEAVE_IDENTITY__SPIFFE_ENDPOINT",
    "WEAVE_OBSERVABILITY__LOGGING__READERS",
    "WEAVE_PEERS__",
    "WEAVE_PEOPLE__GATEWAYS",
    "WEAVE_SERVER__HOST",
    "WEAVE_SERVER__PORT",
    "WEAVE_TASKS__OPERATORS",
    "WEAVE_TASKS__PAYLOAD_READERS",
];

pub(super) fn is_reserved(variable: &str) -> bool {
    ASSIGNED.contains(&variable) || CLEARED.contains(&variable)
}

/// For the process that holds the identity: the agent, or its sidecar.
pub(super) fn of_agent(member: &Member, plan: &Plan, workload_api: &str) -> Environment {
    let mut environment = common(member, member.address);
    let (host, port, peers) = (member.address.ip(), member.address.port(), peers(member, plan));
    let approver = &json!([plan.approver]).to_string();
    let mut listed = member.config.as_ref().map(|(_, config)| config.operators()).unwrap_or_default();
    listed[0].extend(plan.gateway.iter().map(|gateway| gateway.operators.clone()));
    let [operators, payload_readers] = listed.map(|patterns| {
        Value::from_iter(patterns.iter().map(ToString::to_string).chain([plan.approver.to_string()]))
            .to_string()
    });
    let settings = [
        ("SPIFFE_ENDPOINT_SOCKET", workload_api),
        ("WEAVE_IDENTITY__PROVIDER", "spiffe"),
        ("WEAVE_IDENTITY__SPIFFE_ENDPOINT", workload_api),
        ("WEAVE_OBSERVABILITY__LOGGING__READERS", approver),
        ("WEAVE_PEERS__", &peers.to_string()),
        ("WEAVE_SERVER__HOST", &host.to_string()),
        ("WEAVE_SERVER__PORT", &port.to_string()),
        ("WEAVE_TASKS__OPERATORS", &operators),
        ("WEAVE_TASKS__PAYLOAD_READERS", &payload_readers),
    ];
    environment.extend(settings.into_iter().chain(CLEARED.map(|variable| (variable, "null"))).map(set));
    if let Some(hub) = &plan.hub {
        let (address, id) = (hub.address.to_string(), hub.id.to_string());
        let settings = [("ADDRESS", address), ("SPIFFE_ID", id), ("ADVERTISE", "null".to_owned())];
        environment.extend(settings.map(|(key, value)| set((&format!("WEAVE_HUB__{key}"), value))));
    }
    if let Some(gateway) = &plan.gateway {
        let listed = member.config.iter().flat_map(|(_, config)| config.gateways());
        let gateways = listed.map(|pattern| pattern.to_string()).chain([gateway.id.to_string()]);
        environment.extend([set(("WEAVE_PEOPLE__GATEWAYS", Value::from_iter(gateways).to_string()))]);
    }
    environment.extend(member.config.iter().map(|(path, _)| set(("WEAVE_CONFIG", path))));
    if let Some(metrics) = member.metrics {
        environment.extend([
            set(("WEAVE_OBSERVABILITY__METRICS__HOST", metrics.ip().to_string())),
            set(("WEAVE_OBSERVABILITY__METRICS__PORT", metrics.port().to_string())),
        ]);
    }
    environment
}

/// For a plain agent behind a sidecar.
pub(super) fn of_upstream(member: &Member, plan: &Plan, upstream: &Upstream) -> Environment {
    let mut environment = common(member, upstream.address);
    environment.extend(upstream.egress.map(|egress| set(("WEAVE_EGRESS_URL", format!("http://{egress}")))));
    // An agent whose sidecar has no models or tools may need a key itself.
    if secret_variables(member).is_some() {
        let secrets = plan.members.iter().filter_map(secret_variables).flatten();
        environment.extend(secrets.map(|variable| (variable.to_owned(), None)));
    }
    environment
}

fn secret_variables(member: &Member) -> Option<Vec<&str>> {
    member.config.as_ref()?.1.ai_secret_variables()
}

fn common(member: &Member, address: SocketAddr) -> Environment {
    let mut environment = Environment::from(ASSIGNED.map(|variable| (variable.to_owned(), None)));
    environment.extend(PLAIN_LOGS.map(set));
    environment.extend(member.env.iter().map(|(variable, value)| set((variable, value))));
    environment.extend([("HOST", address.ip().to_string()), ("PORT", address.port().to_string())].map(set));
    environment
}

/// The other agents, under the names that this one's config has for them.
fn peers(member: &Member, plan: &Plan) -> Value {
    let roster = member.config.as_ref().map(|(_, config)| config.roster());
    let mut peers = Map::new();
    for other in plan.members.iter().filter(|other| other.id != member.id) {
        let name = match &roster {
            None => Some(other.name.as_str()),
            Some(roster) => roster.peer_name(&other.id).or_else(|| {
                let is_taken =
                    roster.resolve(&other.name).is_ok_and(|id| roster.peer_name(&id) == Some(&other.name));
                (!is_taken).then_some(&other.name)
            }),
        };
        peers.extend(name.map(|name| (name.to_owned(), other.as_peer())));
    }
    peers.into()
}

fn set((variable, value): (&str, impl Into<OsString>)) -> (String, Option<OsString>) {
    (variable.to_owned(), Some(value.into()))
}
