//! Why a command gave no result.

use std::{error::Error, fmt, iter};

use serde::{Deserialize, Serialize};

use crate::status::Status;

/// An error as the user gets it. Its fields are the members of the error object of `--json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) kind: Kind,
    pub(crate) message: String,
    pub(crate) causes: Vec<String>,
    pub(crate) hint: Option<String>,
    #[serde(flatten)]
    pub(crate) subject: Box<Subject>,
}

/// What the failure can be looked up by.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub(crate) decision_id: Option<String>,
    pub(crate) denied_by: Option<End>,
    pub(crate) task_id: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum End {
    Caller,
    Callee,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Usage,
    Config,
    Denied,
    NoIdentity,
    Unreachable,
    Untrusted,
    TimedOut,
    RateLimited,
    Protocol,
    Unverified,
    Interrupted,
    Internal,
}

impl Failure {
    pub(crate) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), causes: Vec::new(), hint: None, subject: Box::default() }
    }

    /// The error's message, with its sources as causes.
    pub(crate) fn of(kind: Kind, error: &dyn Error) -> Self {
        Self::new(kind, error.to_string()).because(error)
    }

    pub(crate) fn usage(error: &clap::Error) -> Self {
        let rendered = error.to_string();
        let problem = rendered.split("\n\n").next().unwrap_or_default();
        Self::new(Kind::Usage, problem.trim_start_matches("error: ")).hint("see `weave --help`")
    }

    /// Adds an error and its sources, less those whose text an outer message already quotes.
    pub(crate) fn because(mut self, error: &dyn Error) -> Self {
        for cause in iter::successors(Some(error), |&error| error.source()).map(ToString::to_string) {
            if !iter::once(&self.message).chain(&self.causes).any(|said| said.contains(&cause)) {
                self.causes.push(cause);
            }
        }
        self
    }

    /// Says how to mend it.
    pub(crate) fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub(crate) fn status(&self) -> Status {
        match self.kind {
            Kind::Protocol | Kind::Unverified | Kind::Interrupted | Kind::Internal => Status::Failed,
            Kind::Usage | Kind::Config => Status::Usage,
            Kind::Denied => Status::Denied,
            Kind::NoIdentity | Kind::Unreachable | Kind::Untrusted | Kind::TimedOut | Kind::RateLimited => {
                Status::Unreachable
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Further lines are indented deeper than a label, so that a peer's text cannot pass for a hint.
        let indented = |text: &str| text.trim_end().replace('\n', "\n    ");
        write!(f, "error: {}", indented(&self.message))?;
        let causes = self.causes.iter().map(|cause| ("caused by", Some(cause)));
        let details = [
            ("decision", self.subject.decision_id.as_ref()),
            ("task", self.subject.task_id.as_ref()),
            ("hint", self.hint.as_ref()),
        ];
        for (label, text) in causes.chain(details) {
            if let Some(text) = text {
                write!(f, "\n  {label}: {}", indented(text))?;
            }
        }
        Ok(())
    }
}
