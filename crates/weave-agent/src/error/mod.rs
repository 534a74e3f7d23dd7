mod workflow;

use std::fmt;

use weave_a2a::BoxError;
use weave_client::CallError;
use weave_tasks::{Outcome, RunError};

pub use self::workflow::WorkflowError;

/// What a capability returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a capability gave up.
///
/// Any error becomes one through `?`. Its text then goes to the agent's log, and the caller reads only
/// "internal error". To tell the caller more, use [`failed`](Self::failed) or [`rejected`](Self::rejected).
pub struct Error(Box<Details>);

struct Details {
    cause: Cause,
    is_permanent: bool,
    /// The key of the step that it came out of.
    step: Option<String>,
}

enum Cause {
    Failed(String),
    Rejected(String),
    Internal(BoxError),
    Explained(String, BoxError),
}

impl Error {
    /// Fails the task with a reason that the caller reads.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::of(Cause::Failed(reason.into()))
    }

    /// Declines the task with a reason that the caller reads.
    pub fn rejected(reason: impl Into<String>) -> Self {
        Self::of(Cause::Rejected(reason.into()))
    }

    /// Fails the task for a reason that stays in the agent's log.
    pub fn internal(cause: impl Into<BoxError>) -> Self {
        Self::of(Cause::Internal(cause.into()))
    }

    /// Fails the task with a reason that the caller reads, and a cause that stays in the agent's log.
    pub fn explained(reason: impl Into<String>, cause: impl Into<BoxError>) -> Self {
        Self::of(Cause::Explained(reason.into(), cause.into()))
    }

    /// Says that another attempt would end the same way, so that a step is not [retried](crate::Context::step_with_retry).
    /// An error made by [`rejected`](Self::rejected) is permanent already.
    #[must_use]
    pub fn permanent(mut self) -> Self {
        self.0.is_permanent = true;
        self
    }

    /// The error that this one was made from, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match &self.0.cause {
            Cause::Internal(cause) | Cause::Explained(_, cause) => cause.downcast_ref(),
            Cause::Failed(_) | Cause::Rejected(_) => None,
        }
    }

    fn of(cause: Cause) -> Self {
        Self(Box::new(Details { is_permanent: matches!(cause, Cause::Rejected(_)), cause, step: None }))
    }

    pub(crate) fn is_permanent(&self) -> bool {
        self.0.is_permanent
    }

    pub(crate) fn in_step(mut self, key: Option<&str>) -> Self {
        self.0.step = key.map(str::to_owned);
        self
    }

    pub(crate) fn into_outcome(mut self) -> Outcome {
        let step = self.0.step.take();
        if matches!(self.0.cause, Cause::Internal(_) | Cause::Explained(..))
            && !matches!(self.downcast_ref(), Some(RunError::Ended))
        {
            tracing::warn!(error = format!("{self:#}"), "the capability failed");
        }
        match RecordedError::of(self) {
            RecordedError::Failed(reason) => Outcome::failed(reason),
            RecordedError::Rejected(reason) => Outcome::rejected(reason),
            RecordedError::Internal(_) => Outcome::failed("internal error"),
        }
        .caused_by(step)
    }
}

/// An error as a journal keeps it: its text, and who may read that.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RecordedError {
    Failed(String),
    Rejected(String),
    Internal(String),
}

impl RecordedError {
    pub(crate) fn of(error: Error) -> Self {
        match error.0.cause {
            Cause::Failed(reason) | Cause::Explained(reason, _) => Self::Failed(reason),
            Cause::Rejected(reason) => Self::Rejected(reason),
            Cause::Internal(ref cause) => {
                let public = (cause.downcast_ref().map(CallError::for_our_caller))
                    .or_else(|| cause.downcast_ref().map(WorkflowError::for_our_caller))
                    .or_else(|| cause.downcast_ref().map(RunError::to_string));
                public.map_or_else(|| Self::Internal(format!("{error:#}")), Self::Failed)
            }
        }
    }

    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Failed(reason) => Error::failed(reason),
            Self::Rejected(reason) => Error::rejected(reason),
            Self::Internal(text) => Error::internal(text),
        }
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Error {
    fn from(cause: E) -> Self {
        Self::internal(cause)
    }
}

/// `{:#}` adds the chain of causes.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.cause {
            Cause::Failed(reason) | Cause::Rejected(reason) => f.write_str(reason),
            Cause::Internal(cause) | Cause::Explained(_, cause) => {
                write!(f, "{cause}")?;
                let mut causes =
                    std::iter::successors(cause.source().filter(|_| f.alternate()), |c| c.source());
                causes.try_for_each(|cause| write!(f, ": {cause}"))
            }
        }
    }
}

/// Readable, because `main` prints its error this way.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}
