//! Our own errors, in a form that each provider's client reads.

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde_json::{Value, json};
use weave_agent::{CallError, Pending, a2a::Body};

use super::endpoint::Format;
use crate::{AiError, AiErrorKind};

pub(super) struct Refusal {
    status: StatusCode,
    /// For programs to match.
    kind: &'static str,
    message: String,
    decision_id: Option<String>,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, kind: &'static str, message: impl Into<String>) -> Self {
        Self { status, kind, message: message.into(), decision_id: None }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request_error", message)
    }

    pub(super) fn response(&self) -> Response<Body> {
        let mut response = Response::new(Body::new(self.json().to_string()));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if matches!(self.status, StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE) {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        // OpenAI's and Anthropic's clients would repeat a request that may have been paid for.
        if matches!(self.kind, "bad_answer" | "answer_too_large" | "not_configured") {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }

    /// The last event of a stream. It starts by ending any event that is open.
    pub(super) fn event(&self, format: Format) -> Bytes {
        match format {
            Format::Ollama => format!("{}\n", json!({"error": self.message})),
            Format::Anthropic | Format::Responses => format!("\nevent: error\ndata: {}\n\n", self.json()),
            Format::Chat | Format::Completions | Format::Gemini => format!("\ndata: {}\n\n", self.json()),
        }
        .into()
    }

    fn json(&self) -> Value {
        let Self { status, kind, message, decision_id } = self;
        let mut error = json!({"type": kind, "code": status.as_u16(), "message": message});
        if let Some(id) = decision_id {
            error["decisionId"] = id.as_str().into();
        }
        // Gemini's client sees an error in a stream only if this member comes first.
        json!({"error": error, "type": "error"})
    }
}

impl From<AiError> for Refusal {
    fn from(error: AiError) -> Self {
        let (status, kind) = match error.kind() {
            AiErrorKind::OverBudget => (StatusCode::PAYMENT_REQUIRED, "over_budget"),
            AiErrorKind::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "timed_out"),
            AiErrorKind::TooLarge => (StatusCode::BAD_GATEWAY, "answer_too_large"),
            AiErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            AiErrorKind::Invalid | AiErrorKind::Refused => (StatusCode::BAD_GATEWAY, "not_configured"),
            _ => (StatusCode::BAD_GATEWAY, "bad_answer"),
        };
        if status.is_server_error() {
            tracing::warn!(%error, "a request to a model failed");
        }
        Self::new(status, kind, error.message())
    }
}

impl From<CallError> for Refusal {
    fn from(error: CallError) -> Self {
        match &error {
            CallError::Denied { decision_id, .. } => Self {
                decision_id: decision_id.clone(),
                ..Self::new(StatusCode::FORBIDDEN, "permission_error", error.to_string())
            },
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", error.to_string()),
        }
    }
}

impl From<Pending> for Refusal {
    fn from(pending: Pending) -> Self {
        Self::new(StatusCode::CONFLICT, "pending", format!("{pending}; send the same request again later"))
    }
}
