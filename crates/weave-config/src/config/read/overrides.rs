//! Settings from environment variables.

use std::{env, ffi::OsString};

use figment::{
    providers::Format,
    value::{Dict, Empty, Value},
};

use super::file::Yaml;
use crate::config::problem::{Checked, Problem};

const PREFIX: &str = "WEAVE_";
const SEPARATOR: &str = "__";
const MODE_VARIABLE: &str = "A2A_VALIDATION_MODE";

pub(super) struct Override {
    pub(super) variable: String,
    value: OsString,
    path: Vec<String>,
    /// The key up to the first part of it that the document lacks.
    first_new_key: String,
}

/// The overrides of `document`, weakest first. An empty variable counts as unset.
pub(super) fn from_environment(document: &Dict) -> Vec<Override> {
    let mut overrides: Vec<_> = env::vars_os()
        .filter_map(|(variable, value)| {
            let variable = variable.into_string().ok()?;
            let name = variable.strip_prefix(PREFIX).filter(|name| name.contains(SEPARATOR))?;
            Some(Override::new(&variable, name, value, document))
        })
        .collect();
    overrides.sort_by(|a, b| a.variable.cmp(&b.variable));
    let mode = env::var_os(MODE_VARIABLE);
    overrides.extend(mode.map(|mode| Override::new(MODE_VARIABLE, "AUTHORIZATION__MODE", mode, document)));
    overrides.retain(|applied| !applied.value.is_empty());
    overrides
}

impl Override {
    /// A document that holds just this setting.
    pub(super) fn settings(&self) -> Checked<Value> {
        let problem = |message: &dyn std::fmt::Display| Problem::new(self.path.join("."), message);
        let text = self.value.to_str().ok_or_else(|| problem(&"not valid UTF-8"))?;
        let value = match text.as_bytes() {
            b"null" => Empty::None.into(),
            [b'[', .., b']'] | [b'{', .., b'}'] | [b'"', .., b'"'] => {
                Yaml::from_str(text).map_err(|error| problem(&error))?
            }
            _ => text.into(),
        };
        Ok(self.path.iter().rfold(value, |value, key| Dict::from([(key.clone(), value)]).into()))
    }

    /// Whether this variable, rather than the document, brought in `key`.
    pub(super) fn explains(&self, key: &str) -> bool {
        let own = self.path.join(".");
        is_within(key, &own) || is_within(&own, key) && is_within(key, &self.first_new_key)
    }

    fn new(variable: &str, name: &str, value: OsString, document: &Dict) -> Self {
        let mut path = Vec::new();
        let mut first_new_key = None;
        let mut section = Some(document);
        for part in name.split_terminator(SEPARATOR) {
            let known = section.and_then(|keys| keys.iter().find(|(key, _)| spelling(key) == spelling(part)));
            path.push(known.map_or_else(|| part.to_ascii_lowercase(), |(key, _)| key.clone()));
            section = known.and_then(|(_, value)| value.as_dict());
            if known.is_none() {
                first_new_key.get_or_insert_with(|| path.join("."));
            }
        }
        let first_new_key = first_new_key.unwrap_or_else(|| path.join("."));
        Self { variable: variable.to_owned(), value, path, first_new_key }
    }
}

/// A key as a shell can write it, so that `MY_WORKER` reaches the peer `my-worker`.
fn spelling(key: &str) -> String {
    key.to_ascii_uppercase().replace(['-', '.'], "_")
}

fn is_within(key: &str, section: &str) -> bool {
    key.strip_prefix(section).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
