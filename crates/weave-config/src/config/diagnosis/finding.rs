use std::fmt::Display;

use serde::Serialize;

/// What [`Config::diagnose`](crate::Config::diagnose) found out about one thing that an agent needs.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What was checked, such as `identity`, `policy`, `store`, `port` or `peer NAME`.
    pub check: String,
    /// How that went.
    pub status: DiagnosisStatus,
    /// What was seen. It may quote a peer.
    pub detail: String,
    /// How to mend it, unless all is well or `detail` says how.
    pub hint: Option<String>,
}

/// How a check went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DiagnosisStatus {
    /// All is well.
    Ok,
    /// The agent works, but perhaps not as meant.
    Warning,
    /// The agent would not start, or calls would fail.
    Failed,
    /// The check needs something that has failed.
    Skipped,
}

impl Diagnosis {
    pub(super) fn ok(check: &str, detail: impl Display) -> Self {
        Self { check: check.into(), status: DiagnosisStatus::Ok, detail: detail.to_string(), hint: None }
    }

    pub(super) fn warning(check: &str, detail: impl Display) -> Self {
        Self { status: DiagnosisStatus::Warning, ..Self::ok(check, detail) }
    }

    pub(super) fn failed(check: &str, detail: impl Display) -> Self {
        Self { status: DiagnosisStatus::Failed, ..Self::ok(check, detail) }
    }

    pub(super) fn skipped(check: &str, detail: impl Display) -> Self {
        Self { status: DiagnosisStatus::Skipped, ..Self::ok(check, detail) }
    }

    pub(super) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}
