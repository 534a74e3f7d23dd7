//! `authorization.audit`: where decisions are recorded.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::SvidSigner;
use weave_authz::{AuditLog, AuditSettings};

use crate::SetupError;
use crate::config::{
    Config,
    problem::{Checked, Problem, refuse_unused},
    value::{Count, Parsed, Seconds},
};

const SECTION: &str = "authorization.audit";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Audit {
    /// Whether decisions are recorded. Default: true.
    enabled: Option<bool>,
    /// `file:PATH`, `stdout` or `stderr`. Default: `audit.jsonl` in the data directory.
    destination: Option<Parsed<Destination>>,
    /// The size at which the file is set aside and a new one begun. Default: 104857600.
    max_file_bytes: Option<Count<16_384>>,
    /// How many files that were set aside are kept. Default: all.
    max_rotated_files: Option<Count>,
    /// After how many records a checkpoint is signed. Default: 1000.
    checkpoint_records: Option<Count>,
    /// How long a record may wait for its checkpoint. Default: 10.
    checkpoint_interval_seconds: Option<Seconds<100>>,
    /// Whether the record of a decision holds the call's arguments, up to 16 KiB. Default: false.
    include_arguments: Option<bool>,
    /// Whether the records of an approval hold its title, action and feedback. Default: true for a file.
    include_approvals: Option<bool>,
}

enum Destination {
    File(PathBuf),
    Stdout,
    Stderr,
}

impl Audit {
    /// Keys are let be while audit is off, so that a variable can switch it off for any config.
    pub(crate) fn validate(&self) -> Checked {
        let keys = [
            ("max_file_bytes", self.max_file_bytes.is_some()),
            ("max_rotated_files", self.max_rotated_files.is_some()),
        ];
        match self.destination {
            Some(Parsed(Destination::Stdout | Destination::Stderr)) => {
                refuse_unused(SECTION, &keys, "unless the destination is a file")
            }
            _ => Ok(()),
        }
    }

    fn roots_path(data_dir: &Path) -> PathBuf {
        data_dir.join("kept-roots.pem")
    }

    pub(crate) fn open(&self, directory: &Path, data_dir: &Path) -> Checked<AuditLog> {
        match (self.path(directory, data_dir), &self.destination) {
            (Some(path), _) => {
                self.settings().roots_file(Self::roots_path(data_dir)).file(path).map_err(|error| {
                    Problem::new("authorization.audit.destination", format!("cannot open {error}"))
                })
            }
            _ if !self.is_enabled() => Ok(AuditLog::off()),
            (None, Some(Parsed(Destination::Stdout))) => Ok(self.settings().stdout()),
            (None, _) => Ok(self.settings().stderr()),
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

    fn settings(&self) -> AuditSettings {
        let mut settings = AuditSettings::default().include_arguments(self.include_arguments == Some(true));
        if let Some(include_approvals) = self.include_approvals {
            settings = settings.include_approvals(include_approvals);
        }
        if let Some(Count(bytes)) = self.max_file_bytes {
            settings = settings.max_file_bytes(bytes.into());
        }
        if let Some(files) = self.max_rotated_files {
            settings = settings.max_rotated_files(files.size());
        }
        if let Some(Count(records)) = self.checkpoint_records {
            settings = settings.checkpoint_records(records.into());
        }
        if let Some(Seconds(interval)) = self.checkpoint_interval_seconds {
            settings = settings.checkpoint_interval(interval);
        }
        settings
    }
}

impl Config {
    /// The configured audit log, signed with the configured identity, as erasing from it needs. No policy is loaded.
    pub async fn signed_audit_log(&self) -> Result<AuditLog, SetupError> {
        let signer = SvidSigner::new(self.identity().await?);
        let log = self.blamed(self.sections.authorization.audit.open(self.directory(), &self.data_dir()))?;
        log.sign_with(signer);
        Ok(log)
    }

    /// The file that collects the CA's roots, for verifying the audit log later. It may not exist yet.
    pub fn kept_roots_file(&self) -> PathBuf {
        Audit::roots_path(&self.data_dir())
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
