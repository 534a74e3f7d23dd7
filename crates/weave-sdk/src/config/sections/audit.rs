//! `authorization.audit`: where decisions are recorded.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_authz::AuditLog;

use crate::config::{
    problem::{Checked, Problem},
    value::Parsed,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Audit {
    /// Whether decisions are recorded. Default: true.
    enabled: Option<bool>,
    /// `file:PATH`, `stdout` or `stderr`. Default: `audit.jsonl` in the data directory.
    destination: Option<Parsed<Destination>>,
}

enum Destination {
    File(PathBuf),
    Stdout,
    Stderr,
}

impl Audit {
    pub(crate) fn open(&self, directory: &Path, data_dir: &Path) -> Checked<AuditLog> {
        match (self.path(directory, data_dir), &self.destination) {
            (Some(path), _) => AuditLog::file(path).map_err(|error| {
                Problem::new("authorization.audit.destination", format!("cannot open {error}"))
            }),
            _ if !self.is_enabled() => Ok(AuditLog::off()),
            (None, Some(Parsed(Destination::Stdout))) => Ok(AuditLog::stdout()),
            (None, _) => Ok(AuditLog::stderr()),
        }
    }

    /// The file that records go to, if they go to one.
    pub(crate) fn path(&self, directory: &Path, data_dir: &Path) -> Option<PathBuf> {
        match &self.destination {
            _ if !self.is_enabled() => None,
            Some(Parsed(Destination::Stdout | Destination::Stderr)) => None,
            Some(Parsed(Destination::File(path))) => Some(directory.join(path)),
            None => Some(data_dir.join("audit.jsonl")),
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("stdout", "") => Ok(Self::Stdout),
            ("stderr", "") => Ok(Self::Stderr),
            ("file", path) if !path.is_empty() => match path.strip_prefix("//") {
                None => Ok(Self::File(path.into())),
                Some(absolute) if absolute.starts_with('/') => Ok(Self::File(absolute.into())),
                Some(_) => Err("`file://` takes an absolute path; write a relative one as file:audit.jsonl"),
            },
            ("syslog" | "http" | "https", _) => Err(
                "audit to syslog or a webhook is not offered, since a record is written before its call goes \
                 ahead; write to a file or stdout and ship it from there",
            ),
            _ => Err("must be file:relative/path, file:///absolute/path, stdout or stderr"),
        }
    }
}
