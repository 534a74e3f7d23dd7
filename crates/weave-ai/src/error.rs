use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use weave_agent::{CallError, WithheldCall};

const MAX_DETAIL_CHARACTERS: usize = 400;

/// Why a model or a tool gave nothing. It holds no key.
///
/// A capability meets it inside a [`weave_agent::Error`], where `downcast_ref` finds it. The task's caller reads
/// only its [`message`](Self::message).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AiError {
    kind: AiErrorKind,
    message: String,
    detail: Option<String>,
    status: Option<u16>,
    retry_after: Option<Duration>,
    /// Set if nothing was sent, since policy demands approval first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    withheld: Option<Box<WithheldCall>>,
}

/// What kind of failure an [`AiError`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AiErrorKind {
    /// The settings or the request are wrong, and nothing was sent.
    Invalid,
    /// Policy refused, or an approval that it demanded was not given.
    Denied,
    /// A budget or a limit on cost does not cover the work.
    OverBudget,
    /// The provider turned the request down, and would do so again.
    Refused,
    /// The provider wants fewer requests.
    RateLimited,
    /// The provider could not be reached, or reported a fault of its own, or policy could not decide.
    Unavailable,
    /// No whole answer came in time.
    TimedOut,
    /// The answer is empty, malformed, cut off, filtered, refused by the model or not of the type asked for.
    BadOutput,
    /// The answer is past a limit on size.
    TooLarge,
    /// The agent restarted in the middle of something that must not be done twice.
    Interrupted,
    /// A tool or a job ran, and failed.
    Failed,
}

impl AiError {
    /// `message` may reach the task's caller and, from a tool, the model.
    pub fn new(kind: AiErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), detail: None, status: None, retry_after: None, withheld: None }
    }

    /// Adds what only the agent's operator should read. It is cut at 400 characters.
    #[must_use]
    pub fn with_detail(self, detail: impl fmt::Display) -> Self {
        Self { detail: Some(detail.to_string().chars().take(MAX_DETAIL_CHARACTERS).collect()), ..self }
    }

    /// Its kind.
    pub fn kind(&self) -> AiErrorKind {
        self.kind
    }

    /// What went wrong, with no address or path.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The provider's own words, or the local cause.
    pub fn detail(&self) -> Option<&str> {
        self.detail.as_deref()
    }

    /// The HTTP status with which the provider refused.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// How long the provider asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(AiErrorKind::Invalid, message)
    }

    pub(crate) fn bad_output(message: impl Into<String>) -> Self {
        Self::new(AiErrorKind::BadOutput, message)
    }

    pub(crate) fn answered(self, status: u16, retry_after: Option<Duration>) -> Self {
        Self { status: Some(status), retry_after, ..self }
    }

    /// Whether the provider did no work, so that the same request may be sent again.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind, AiErrorKind::RateLimited | AiErrorKind::Unavailable)
    }

    /// An answer that broke off may be billed in full, so only a request that was turned away costs nothing.
    pub(crate) fn cost_nothing(&self) -> bool {
        self.status.is_some() || self.is_transient()
    }

    pub(crate) fn withheld(&self) -> Option<&WithheldCall> {
        self.withheld.as_deref()
    }

    /// What the guard said of a call to `what`.
    pub(crate) fn of_guard(what: &str, error: CallError) -> Self {
        match error {
            CallError::Denied { .. } => Self::new(AiErrorKind::Denied, format!("{what} was {error}")),
            CallError::NeedsApproval(call) => Self {
                withheld: Some(call),
                ..Self::new(AiErrorKind::Denied, format!("{what} needs approval"))
            },
            _ => Self::new(AiErrorKind::Unavailable, format!("{what} cannot be authorized now"))
                .with_detail(error),
        }
    }

    /// For a capability to return. The blanket conversion would hide the message from the task's caller.
    pub(crate) fn raise(self) -> weave_agent::Error {
        weave_agent::Error::explained(self.message.clone(), self)
    }
}

impl fmt::Display for AiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail:?}"))
    }
}

impl std::error::Error for AiError {}
