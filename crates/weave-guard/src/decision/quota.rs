//! Which decisions draw on their caller's quota of refusals.
//!
//! Those that a request causes do, since a caller can send any number. Those about work that is under way do not:
//! they end that work, so each must have its record.

use std::cell::OnceCell;

use weave_a2a::{Error, ErrorKind};
use weave_authz::{AuditLog, Permit, PolicyInput, Refusal};

/// For a request: the input of its first decision that allowed.
type Request = Option<OnceCell<PolicyInput>>;

tokio::task_local! {
    static REQUEST: Request;
}

/// Puts the decisions that `serving` makes under the quota.
pub fn limited<F: Future>(serving: F) -> impl Future<Output = F::Output> {
    REQUEST.scope(Some(OnceCell::new()), serving)
}

/// Exempts the decisions that `work` makes.
pub fn exempt<F: Future>(work: F) -> impl Future<Output = F::Output> {
    REQUEST.scope(None, work)
}

pub(crate) fn marked(input: &PolicyInput) -> PolicyInput {
    match REQUEST.try_with(Option::is_some) {
        Ok(true) => input.clone().with_refusal_quota(),
        _ => input.clone(),
    }
}

/// A request that is allowed and then refused leaves a record too, so the log must hear of it.
pub(crate) fn note(log: &AuditLog, input: PolicyInput, decision: Result<&Permit, &Refusal>) {
    let note = |request: &Request| match (request, decision) {
        (Some(allowed), Ok(_)) => drop(allowed.set(input)),
        (Some(allowed), Err(refusal)) if refusal.quota_wait().is_some() => {
            allowed.get().inspect(|allowed| log.hold_back(allowed));
        }
        _ => {}
    };
    REQUEST.try_with(note).ok();
}

/// What a caller past its quota is told. It names no decision, since none has a record.
pub(crate) fn exceeded(refusal: &Refusal) -> Option<Error> {
    let wait = refusal.quota_wait()?;
    let error = Error::new(ErrorKind::RateLimited, "too many of this caller's requests were refused");
    Some(error.with_retry_after(wait).with_source(refusal.clone()))
}
