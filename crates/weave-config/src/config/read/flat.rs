//! The flat shorthand that a configuration given as a value may use.

use figment::value::Dict;
use serde_json::{Map, Value};

use crate::config::problem::{Checked, Problem};

/// Each flat key, with the section and key that it stands for.
const FLAT_KEYS: [(&str, &str, &str); 9] = [
    ("name", "agent", "name"),
    ("trust_domain", "agent", "trust_domain"),
    ("description", "agent", "description"),
    ("identity_provider", "identity", "provider"),
    ("spiffe_endpoint", "identity", "spiffe_endpoint"),
    ("authz_provider", "authorization", "provider"),
    ("opa_endpoint", "authorization", "opa_endpoint"),
    ("server_host", "server", "host"),
    ("server_port", "server", "port"),
];

pub(super) fn nest(value: Value) -> Checked<Dict> {
    let Value::Object(mut document) = value else { return Err(Problem::new("", "must be a JSON object")) };
    for (flat, section, key) in FLAT_KEYS {
        let Some(setting) = document.remove(flat) else { continue };
        let Value::Object(keys) = document.entry(section).or_insert_with(|| Map::new().into()) else {
            return Err(Problem::new(section, "expected a section of keys"));
        };
        if keys.insert(key.to_owned(), setting).is_some() {
            return Err(Problem::new(flat, format!("is also given as `{section}.{key}`")));
        }
    }
    serde_json::from_value(Value::Object(document)).map_err(|error| Problem::new("", error))
}
