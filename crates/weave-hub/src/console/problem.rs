//! What the page is told when a request fails.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;
use weave_a2a::ErrorKind;
use weave_agent::CallError;

/// The text may be an agent's, and of any length.
const MAX_MESSAGE_CHARS: usize = 500;

/// Why a request to the console failed.
#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    message: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, message: &str) -> Self {
        Self { status, message: message.chars().take(MAX_MESSAGE_CHARS).collect() }
    }

    pub(super) fn timed_out() -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "no answer came in time")
    }
}

impl From<CallError> for Problem {
    fn from(error: CallError) -> Self {
        // Never 401, which the page takes to be about its token.
        let status = match &error {
            CallError::Denied { .. } => StatusCode::FORBIDDEN,
            CallError::TimedOut(_) => StatusCode::GATEWAY_TIMEOUT,
            CallError::RateLimited(_) => StatusCode::TOO_MANY_REQUESTS,
            CallError::Protocol(cause) => match cause.kind() {
                ErrorKind::TaskNotFound => StatusCode::NOT_FOUND,
                ErrorKind::InvalidParams => StatusCode::BAD_REQUEST,
                _ => StatusCode::BAD_GATEWAY,
            },
            _ => StatusCode::BAD_GATEWAY,
        };
        Self::new(status, &error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.message}))).into_response()
    }
}
