//! A refusal as the error that a caller gets, and what such an error says.

use std::time::Duration;

use weave_a2a::{Error, ErrorKind};
use weave_authz::Refusal;

use super::quota;

/// What a caller is told to wait after a refusal that decides nothing.
pub(super) const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What a caller learns of a refusal. The refusal itself stays behind as the source.
///
/// An input that the policy meets an error on is refused for good, since the same would happen again.
pub fn refused(refusal: Refusal) -> Error {
    if let Some(error) = quota::exceeded(&refusal) {
        return error;
    }
    if refusal.is_transient() {
        return undecided(refusal);
    }
    Error::denied(refusal.reason(), refusal.decision_id()).with_source(refusal)
}

fn undecided(refusal: Refusal) -> Error {
    let kind = if refusal.is_busy() { ErrorKind::RateLimited } else { ErrorKind::Unavailable };
    Error::new(kind, refusal.reason())
        .with_decision_id(refusal.decision_id())
        .with_retry_after(RETRY_AFTER)
        .with_source(refusal)
}

pub(super) fn final_only_if_denied(error: Error) -> Error {
    match refusal_in(&error) {
        Some(refusal) if error.kind() == ErrorKind::PermissionDenied && !refusal.is_denial() => {
            undecided(refusal.clone())
        }
        _ => error,
    }
}

/// Whether our own policy said no, as opposed to being unable to say.
pub fn is_denial(error: &Error) -> bool {
    refusal_in(error).is_some_and(Refusal::is_denial)
}

/// Whether a guard, at either end, could not decide and asks for another try.
pub fn is_undecided(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::RateLimited) && error.decision_id().is_some()
}

pub(super) fn refusal_in(error: &Error) -> Option<&Refusal> {
    std::error::Error::source(error)?.downcast_ref()
}
