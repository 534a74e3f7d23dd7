//! Errors as gRPC statuses, with `google.rpc.Status` details.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use http::{HeaderMap, HeaderValue};
use serde_json::json;
use tonic::{Code, Status};
use tonic_types::{BadRequest, ErrorDetails, ErrorInfo, StatusExt};

use crate::{
    Error, ErrorKind,
    error::{DOMAIN, retry},
};

const STATUS: &str = "grpc-status";
const DETAILS: &str = "grpc-status-details-bin";
/// What the retries built into gRPC's own clients read.
const PUSHBACK: &str = "grpc-retry-pushback-ms";

/// The trailers that end a call.
pub(crate) fn write(outcome: Result<(), Error>) -> HeaderMap {
    match outcome {
        Ok(()) => trailers(&Status::ok("")),
        Err(error) => write_as(code(error.kind()), &error),
    }
}

pub(crate) fn write_as(code: Code, error: &Error) -> HeaderMap {
    let metadata: HashMap<_, _> = error.metadata().clone().into_iter().collect();
    let mut details = ErrorDetails::with_error_info(error.kind().reason(), DOMAIN, metadata);
    if let Some(field) = error.field() {
        details.add_bad_request_violation(field, error.message());
    }
    if let Some(wait) = error.retry_after() {
        details.set_retry_info(Some(wait));
    }
    let mut trailers = trailers(&Status::with_error_details(code, error.message(), details));
    if let Some(wait) = error.retry_after() {
        trailers.insert(PUSHBACK, retry::millis(wait).into());
    }
    trailers
}

/// How the call ended, if these headers or trailers say.
pub(crate) fn read(headers: &HeaderMap) -> Option<Result<(), Error>> {
    headers.get(STATUS)?;
    // tonic panics on details that are not base64, so it gets them decoded.
    let mut headers = headers.clone();
    let details = headers.remove(DETAILS).and_then(|text| decode_base64(&text)).unwrap_or_default();
    let status = Status::from_header_map(&headers)?;
    Some(match status.code() {
        Code::Ok => Ok(()),
        code => Err(error(&Status::with_details(code, status.message(), details.into()))),
    })
}

fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    if status.add_header(&mut trailers).is_err() {
        trailers.insert(STATUS, (Code::Internal as i32).into());
    }
    trailers
}

fn decode_base64(text: &HeaderValue) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(text.to_str().ok()?.trim_end_matches('=')).ok()
}

fn error(status: &Status) -> Error {
    let info = status
        .get_details_error_info()
        .map(|ErrorInfo { reason, domain, metadata }| {
        json!({"@type": ErrorInfo::TYPE_URL, "reason": reason, "domain": domain, "metadata": metadata})
    });
    let violation = status
        .get_details_bad_request()
        .and_then(|request| request.field_violations.into_iter().next())
        .map(|first| json!({"@type": BadRequest::TYPE_URL, "fieldViolations": [{"field": first.field}]}));
    let message = if status.message().is_empty() { status.code().description() } else { status.message() };
    let error =
        Error::from_details(kind(status.code()), message, &info.into_iter().chain(violation).collect());
    let wait = status.get_details_retry_info().and_then(|info| info.retry_delay);
    wait.into_iter().fold(error, Error::with_retry_after)
}

fn code(kind: ErrorKind) -> Code {
    use ErrorKind::*;
    match kind {
        TaskNotFound => Code::NotFound,
        TaskNotCancelable
        | PushNotificationNotSupported
        | UnsupportedOperation
        | ExtendedAgentCardNotConfigured
        | ExtensionSupportRequired
        | VersionNotSupported => Code::FailedPrecondition,
        ContentTypeNotSupported | Parse | InvalidRequest | InvalidParams => Code::InvalidArgument,
        InvalidAgentResponse | Internal | Untrusted => Code::Internal,
        MethodNotFound => Code::Unimplemented,
        PermissionDenied => Code::PermissionDenied,
        Unauthenticated => Code::Unauthenticated,
        TooLarge | RateLimited => Code::ResourceExhausted,
        TooSlow => Code::DeadlineExceeded,
        Unavailable | Unreachable | ConnectionLost => Code::Unavailable,
    }
}

/// What a code stands for when no reason comes with it.
fn kind(code: Code) -> ErrorKind {
    match code {
        Code::NotFound => ErrorKind::TaskNotFound,
        Code::FailedPrecondition => ErrorKind::UnsupportedOperation,
        Code::InvalidArgument | Code::OutOfRange => ErrorKind::InvalidParams,
        Code::Unimplemented => ErrorKind::MethodNotFound,
        Code::PermissionDenied => ErrorKind::PermissionDenied,
        Code::Unauthenticated => ErrorKind::Unauthenticated,
        Code::ResourceExhausted => ErrorKind::RateLimited,
        // Gateways send these too, so the agent may have acted.
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => ErrorKind::ConnectionLost,
        _ => ErrorKind::Internal,
    }
}
