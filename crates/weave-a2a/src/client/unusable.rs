//! Errors for answers that the client could not read. Their causes are numbers, which are safe to pass on.

use http::StatusCode;

use crate::{Error, ErrorKind};

const HTTP_STATUS: &str = "httpStatus";
const LIMIT_BYTES: &str = "limitBytes";

impl Error {
    /// The status of an HTTP answer that held no A2A result or error.
    pub fn unusable_status(&self) -> Option<StatusCode> {
        self.metadata().get(HTTP_STATUS)?.parse().ok()
    }

    /// The limit, in bytes, that an answer or an event was over.
    pub fn exceeded_limit(&self) -> Option<usize> {
        self.metadata().get(LIMIT_BYTES)?.parse().ok()
    }

    /// For an [`HttpClient`](crate::HttpClient) or a binding that got an answer with `status` and no A2A in it.
    pub fn not_a2a(status: StatusCode, detail: &str) -> Self {
        let kind = ErrorKind::from_http_status(status).unwrap_or(ErrorKind::InvalidAgentResponse);
        Self::new(kind, format!("the agent answered HTTP {status} {detail}"))
            .with_metadata(HTTP_STATUS, status.as_str())
    }

    pub(crate) fn over_limit(message: String, limit: usize) -> Self {
        Self::invalid_response(message).with_metadata(LIMIT_BYTES, limit.to_string())
    }
}
