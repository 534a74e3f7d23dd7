//! What a caller is told when a call to the upstream fails.

use weave_a2a::{Error, ErrorKind};

/// The cause in our own words. The upstream's text may be a stack trace or quote a payload.
pub(crate) fn screened(error: Error) -> Error {
    let (kind, cause) = cause(&error);
    tracing::warn!(kind = error.kind().reason(), "the upstream {cause}");
    tracing::debug!(%error, "the upstream's error");
    let screened = Error::new(kind, format!("the agent behind the sidecar {cause}"));
    error.retry_after().into_iter().fold(screened, Error::with_retry_after)
}

fn cause(error: &Error) -> (ErrorKind, String) {
    use ErrorKind::*;
    if let Some(status) =
        error.unusable_status().filter(|_| !matches!(error.kind(), RateLimited | Unavailable))
    {
        let what = if status.is_redirection() { "a redirect, which is never followed" } else { "not A2A" };
        return (Internal, format!("answered HTTP {status}: that is {what}"));
    }
    if let Some(limit) = error.exceeded_limit() {
        return (Internal, format!("gave an answer of over {} MiB", limit >> 20));
    }
    let (kind, what) = match error.kind() {
        kind @ InvalidParams => (kind, "finds the message invalid"),
        kind @ ContentTypeNotSupported => (kind, "does not take this media type"),
        kind @ UnsupportedOperation => (kind, "does not take this message"),
        kind @ ExtensionSupportRequired => (kind, "requires an extension; see its card"),
        kind @ TooLarge => (kind, "finds the message too large"),
        kind @ Unreachable => (kind, "cannot be reached"),
        kind @ (RateLimited | Unavailable) => (kind, "is busy"),
        TaskNotFound => (Internal, "no longer has the task"),
        ConnectionLost => (Internal, "broke off"),
        Unauthenticated => (Internal, "wants credentials, and the sidecar sends none"),
        PermissionDenied => (Internal, "refused the sidecar's request"),
        MethodNotFound | VersionNotSupported => (Internal, "does not serve what its card offers"),
        InvalidAgentResponse => (Internal, "gave an answer that is not valid A2A"),
        _ => (Internal, "failed"),
    };
    (kind, what.to_owned())
}

pub(crate) fn stopped(error: weave_tasks::RunError) -> Error {
    Error::new(ErrorKind::Internal, error.to_string())
}

pub(crate) fn lost() -> Error {
    Error::new(ErrorKind::Internal, "the sidecar has lost track of the task at the agent behind it")
}
