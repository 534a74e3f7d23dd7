//! The error body, a `google.rpc.Status` whose `code` is the HTTP status.

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Error, ErrorKind};

pub(crate) fn write(status: StatusCode, error: &Error) -> Vec<u8> {
    let error = json!({
        "code": status.as_u16(),
        "status": status_name(error.kind()),
        "message": error.message(),
        "details": error.details(),
    });
    json!({"error": error}).to_string().into_bytes()
}

/// The error that a body or an event reports, if it is one.
pub(crate) fn read(status: StatusCode, body: &[u8]) -> Option<Error> {
    #[derive(Deserialize)]
    struct Refusal {
        error: Value,
    }
    let error = serde_json::from_slice::<Refusal>(body).ok().filter(|body| body.error.is_object())?.error;
    // In mid-stream the real status is 200, and only the body has the error's own.
    let stated = error["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
    let kind = match stated.filter(|_| status.is_success()).unwrap_or(status) {
        StatusCode::BAD_REQUEST => ErrorKind::InvalidParams,
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => ErrorKind::MethodNotFound,
        StatusCode::UNSUPPORTED_MEDIA_TYPE => ErrorKind::ContentTypeNotSupported,
        other => ErrorKind::from_http_status(other).unwrap_or(ErrorKind::Internal),
    };
    let message = error["message"].as_str().unwrap_or("the agent gave no reason");
    Some(Error::from_details(kind, message, &error["details"]))
}

fn status_name(kind: ErrorKind) -> &'static str {
    use ErrorKind::*;
    match kind {
        TaskNotFound => "NOT_FOUND",
        TaskNotCancelable
        | PushNotificationNotSupported
        | UnsupportedOperation
        | ExtendedAgentCardNotConfigured
        | ExtensionSupportRequired
        | VersionNotSupported => "FAILED_PRECONDITION",
        ContentTypeNotSupported | Parse | InvalidRequest | InvalidParams => "INVALID_ARGUMENT",
        MethodNotFound => "UNIMPLEMENTED",
        InvalidAgentResponse | Internal | Untrusted => "INTERNAL",
        PermissionDenied => "PERMISSION_DENIED",
        Unauthenticated => "UNAUTHENTICATED",
        TooLarge | RateLimited => "RESOURCE_EXHAUSTED",
        TooSlow => "DEADLINE_EXCEEDED",
        Unavailable | Unreachable | ConnectionLost => "UNAVAILABLE",
    }
}
