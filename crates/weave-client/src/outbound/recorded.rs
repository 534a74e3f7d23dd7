//! A call's result as a journal keeps it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::{Error, ErrorKind, Reply, Task};

use super::{CallError, call::output};
use crate::Side;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Recorded {
    Output(Value),
    NotCompleted(Box<Task>),
    TimedOut { millis: u64 },
    Inactive(Duration),
    Canceled,
    Denied { by_caller: bool, decision_id: Option<String>, reason: String },
    RateLimited { message: String, retry_after: Option<Duration> },
    Error { reason: String, message: String, field: Option<String> },
}

/// Fails for errors that say nothing about the call, such as our own task's end.
impl TryFrom<Result<Value, CallError>> for Recorded {
    type Error = CallError;

    fn try_from(result: Result<Value, CallError>) -> Result<Self, CallError> {
        Ok(match result {
            Ok(output) => Self::Output(output),
            Err(CallError::Failed(task) | CallError::Waiting(task)) => Self::NotCompleted(task),
            Err(CallError::TimedOut(limit)) => {
                Self::TimedOut { millis: limit.as_millis().try_into().unwrap_or(u64::MAX) }
            }
            Err(CallError::Inactive(limit)) => Self::Inactive(limit),
            Err(CallError::Canceled) => Self::Canceled,
            Err(CallError::Denied { side, decision_id, reason }) => {
                Self::Denied { by_caller: side == Side::Caller, decision_id, reason }
            }
            Err(CallError::RateLimited(error)) => {
                Self::RateLimited { message: error.message().into(), retry_after: error.retry_after() }
            }
            Err(CallError::Unreachable(error) | CallError::Protocol(error)) => Self::Error {
                reason: error.kind().reason().into(),
                message: error.message().into(),
                field: error.field().map(str::to_owned),
            },
            Err(other) => return Err(other),
        })
    }
}

impl From<Recorded> for Result<Value, CallError> {
    fn from(recorded: Recorded) -> Self {
        Err(match recorded {
            Recorded::Output(value) => return Ok(value),
            Recorded::NotCompleted(task) => return output(Reply::Task(*task)),
            Recorded::TimedOut { millis } => CallError::TimedOut(Duration::from_millis(millis)),
            Recorded::Inactive(limit) => CallError::Inactive(limit),
            Recorded::Canceled => CallError::Canceled,
            Recorded::Denied { by_caller, decision_id, reason } => CallError::Denied {
                side: if by_caller { Side::Caller } else { Side::Callee },
                decision_id,
                reason,
            },
            Recorded::RateLimited { message, retry_after } => {
                let error = Error::new(ErrorKind::RateLimited, message);
                retry_after.into_iter().fold(error, Error::with_retry_after).into()
            }
            Recorded::Error { message, field: Some(field), .. } => {
                Error::invalid_field(&field, message.strip_prefix(&format!("{field}: ")).unwrap_or(&message))
                    .into()
            }
            Recorded::Error { reason, message, field: None } => {
                Error::new(ErrorKind::from_reason(&reason).unwrap_or(ErrorKind::Internal), message).into()
            }
        })
    }
}

/// Whether a journaled result is a call's error, at its start or at its end.
pub fn is_failed_call(result: &serde_json::value::RawValue) -> bool {
    let Ok(result) = serde_json::from_str::<Value>(result.get()) else { return false };
    Recorded::deserialize(result.get("over").unwrap_or(&result))
        .is_ok_and(|it| !matches!(it, Recorded::Output(_)))
}
