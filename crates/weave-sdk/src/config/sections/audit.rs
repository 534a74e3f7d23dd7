//! `authorization.audit`: where decisions are recorded.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use serde::Deserialize;
use weave_authz::AuditLog;

use crate::config::{
    problem::{Checked, Problem},
    value::Parsed,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Audit {
    enabled: Option<bool>,
    destination: Option<Parsed<Destination>>,
}

enum Destination {
    File(PathBuf),
    Stdout,
    Stderr,
}

impl Audit {
    pub(crate) fn open(&self, directory: &Path, data_dir: &Path) -> Checked<AuditLog> {
        let path = match &self.destination {
            _ if !self.is_enabled() => return Ok(AuditLog::off()),
            Some(Parsed(Destination::Stdout)) => return Ok(AuditLog::stdout()),
            Some(Parsed(Destination::Stderr)) => return Ok(AuditLog::stderr()),
            Some(Parsed(Destination::File(path))) => directory.join(path),
            None => data_dir.join("audit.jsonl"),
        };
        AuditLog::file(path)
            .map_err(|error| Problem::new("authorization.audit.destination", format!("cannot open {error}")))
    }

    pub(super) fn is_enabled(&self) -> bool {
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
