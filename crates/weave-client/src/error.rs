use std::{error::Error as _, fmt, time::Duration};

use weave_a2a::{ErrorKind, Task};
use weave_authz::Refusal;
use weave_guard::{UnknownTarget, chain::DEPTH_REFUSAL};
use weave_id::ParseError;

use crate::approvals::{NotApproved, WithheldCall};

/// Why a call to another agent gave no output.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// Policy refused, at one end or the other, or an approval that ours demanded was not given.
    #[error("denied by {side}: {}{}", reason.escape_debug(), decision_note(decision_id))]
    #[non_exhaustive]
    Denied {
        /// Whose policy.
        side: Side,
        /// The key in that side's audit log. An agent that is not built on Weave gives none.
        decision_id: Option<String>,
        /// The policy's stated reason.
        reason: String,
    },
    /// Policy demands approval first. Only a call that [asks for this error](crate::NonAgentCall::after_approval)
    /// gets it.
    #[error(transparent)]
    NeedsApproval(Box<WithheldCall>),
    /// No result came in time. The task may still be running.
    #[error("no result within {0:?}")]
    TimedOut(Duration),
    /// The task of a workflow's node sent no event for this long.
    #[error("no event within {0:?}")]
    Inactive(Duration),
    /// The call's workflow was stopped.
    #[error("the call was canceled")]
    Canceled,
    /// The agent could not be reached, or is not who it should be, or does not trust us.
    #[error(transparent)]
    Unreachable(weave_a2a::Error),
    /// We are over the agent's limits, and the wait that it names, if any, is longer than the call had left.
    #[error(transparent)]
    RateLimited(weave_a2a::Error),
    /// The target is neither a name nor a SPIFFE ID.
    #[error("{target:?} is not a peer's name or a SPIFFE ID")]
    #[non_exhaustive]
    UnknownTarget {
        /// What was given.
        target: String,
        /// Why it does not parse.
        #[source]
        reason: ParseError,
    },
    /// The task failed, was rejected or was canceled.
    #[error("the task is {}: {:?}", .0.status.state, .0.status.text())]
    Failed(Box<Task>),
    /// The task has not ended: it waits for input or approval.
    #[error("the task is {}: {:?}", .0.status.state, .0.status.text())]
    Waiting(Box<Task>),
    /// The agent answered with an error, such as for input that does not fit.
    #[error(transparent)]
    Protocol(weave_a2a::Error),
    /// The calling task could not record the call.
    #[error(transparent)]
    Journal(#[from] weave_tasks::RunError),
    /// The input cannot be written as JSON.
    #[error("the input cannot be written as JSON")]
    Input(#[source] serde_json::Error),
    /// The output is not of the type asked for.
    #[error("the output does not fit the expected type at {path:?}")]
    #[non_exhaustive]
    Output {
        /// Where in the output.
        path: String,
    },
}

/// One end of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// Us.
    Caller,
    /// The agent that we called.
    Callee,
}

impl CallError {
    /// What our own caller may learn when this fails its task: no addresses, and none of the callee's text
    /// but a policy's stated reason.
    pub fn for_our_caller(&self) -> String {
        let what = match self {
            Self::Denied { .. } => format!("was {self}"),
            Self::NeedsApproval(_) => "needs approval".into(),
            Self::TimedOut(_) => "timed out".into(),
            Self::Inactive(_) => "fell silent".into(),
            Self::Canceled => "was canceled".into(),
            Self::Unreachable(_) | Self::UnknownTarget { .. } => "could not reach it".into(),
            Self::Failed(task) if task.status.text().contains(DEPTH_REFUSAL) => {
                format!("failed: {DEPTH_REFUSAL}")
            }
            Self::Failed(task) if is_passed_on_denial(&task.status.text()) => return task.status.text(),
            Self::Failed(task) | Self::Waiting(task) => format!("left its task {}", task.status.state),
            Self::Protocol(error) | Self::RateLimited(error) => {
                format!("was refused with {}", error.kind().reason())
            }
            Self::Journal(error) => format!("could not be recorded: {error}"),
            Self::Input(_) | Self::Output { .. } => "failed".into(),
        };
        format!("a call to another agent {what}")
    }
}

impl From<UnknownTarget> for CallError {
    fn from(UnknownTarget { target, reason, .. }: UnknownTarget) -> Self {
        Self::UnknownTarget { target, reason }
    }
}

impl From<weave_a2a::Error> for CallError {
    fn from(error: weave_a2a::Error) -> Self {
        if let Some(call) = WithheldCall::in_error(&error) {
            return Self::NeedsApproval(Box::new(call.clone()));
        }
        match error.kind() {
            ErrorKind::PermissionDenied => Self::Denied {
                side: if error
                    .source()
                    .is_some_and(|cause| cause.is::<Refusal>() || cause.is::<NotApproved>())
                {
                    Side::Caller
                } else {
                    Side::Callee
                },
                decision_id: error.decision_id().map(str::to_owned),
                reason: error.message().to_owned(),
            },
            ErrorKind::Unreachable
            | ErrorKind::Untrusted
            | ErrorKind::ConnectionLost
            | ErrorKind::Unavailable => Self::Unreachable(error),
            ErrorKind::RateLimited => Self::RateLimited(error),
            _ => Self::Protocol(error),
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Caller => "the caller's policy",
            Self::Callee => "the callee's policy",
        })
    }
}

/// A callee chooses the reason of its own denials anyway, so one from further on tells our caller no more.
fn is_passed_on_denial(text: &str) -> bool {
    text.starts_with("a call to another agent was denied by ") && !text.contains(char::is_control)
}

fn decision_note(decision_id: &Option<String>) -> String {
    decision_id.as_ref().map(|id| format!(" (decision {})", id.escape_debug())).unwrap_or_default()
}

/// Whether the send never left, or the callee turned it away before it made a task.
pub(crate) fn started_nothing(error: &weave_a2a::Error) -> bool {
    use ErrorKind::*;
    match error.kind() {
        Unreachable | Untrusted | Unauthenticated | RateLimited | TooLarge | TooSlow => true,
        Parse | InvalidRequest | InvalidParams | MethodNotFound | TaskNotFound => true,
        UnsupportedOperation | ContentTypeNotSupported | PushNotificationNotSupported => true,
        ExtensionSupportRequired | VersionNotSupported => true,
        PermissionDenied => !error.metadata().contains_key("revoked"),
        // A guard that cannot decide lets nothing in, but a store may fail while the task runs.
        Unavailable => error.decision_id().is_some(),
        _ => false,
    }
}
