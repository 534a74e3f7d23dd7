//! Which kind of failure each error of a call is, and how to mend it.

use std::{error::Error, fmt, iter, time::Duration};

use weave::{
    SetupError,
    a2a::{self, ErrorKind},
    agent::{CallError, Side},
    authz::Refusal,
    guard::UnknownTarget,
    transport::TransportError,
};

use crate::failure::{End, Failure, Kind};

const IDENTITY_HINT: &str = "check `identity` in the config: a Workload API must be serving this SPIFFE ID at \
    identity.spiffe_endpoint or SPIFFE_ENDPOINT_SOCKET, or the PEM files must hold it";

/// A callee tells no more of a refusal than its reason.
const POLICY_IS_DOWN: &str = "the policy service is unavailable";
const NOT_AUDITED: &str = "the decision could not be audited";

/// A failure that our own code has worded, on its way out through the A2A client as an error's source.
#[derive(Debug)]
pub(crate) struct Explained(Failure);

impl Explained {
    /// By `kind` the client decides whether to try again.
    pub(crate) fn error(kind: ErrorKind, failure: Failure) -> a2a::Error {
        a2a::Error::new(kind, &failure.message).with_source(Self(failure))
    }
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl Error for Explained {}

pub(crate) fn no_identity_within(timeout: Duration) -> Failure {
    Failure::new(Kind::NoIdentity, format!("no identity within {timeout:?}")).hint(IDENTITY_HINT)
}

pub(crate) fn no_result_within(timeout: Duration) -> Failure {
    Failure::new(Kind::TimedOut, format!("no result within {timeout:?}"))
        .hint("raise --timeout to wait longer")
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Config(error) => error.into(),
            SetupError::Identity(ref cause) => {
                Self { hint: error.hint(), ..Self::of(Kind::NoIdentity, cause) }
            }
            SetupError::Listen(address, ref cause) => {
                let failure = Self::new(Kind::Config, format!("cannot listen on {address}")).because(cause);
                Self { hint: error.hint(), ..failure }
            }
            error => Self::of(Kind::Config, &error).hint("`weave doctor` tries all that the config names"),
        }
    }
}

impl From<a2a::Error> for Failure {
    fn from(error: a2a::Error) -> Self {
        explained(&error).unwrap_or_else(|| CallError::from(error).into())
    }
}

fn explained(error: &(dyn Error + 'static)) -> Option<Failure> {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<Explained>()).map(|explained| explained.0.clone())
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        if let Some(failure) = explained(&error) {
            return failure;
        }
        match error {
            CallError::Denied { side, decision_id, reason, .. } => denied(side, decision_id, &reason),
            CallError::Unreachable(error) | CallError::RateLimited(error)
                if error.decision_id().is_some() =>
            {
                undecided(&error)
            }
            CallError::Unreachable(error) => unreachable(&error),
            CallError::RateLimited(error) => rate_limited(&error),
            CallError::Protocol(error) => refused(&error),
            CallError::UnknownTarget { .. } => Self::of(Kind::Usage, &error).hint(
                "give a name under `peers` in the config, or an ID such as spiffe://example.org/agent/worker",
            ),
            _ => Self::of(Kind::Protocol, &error),
        }
    }
}

fn denied(side: Side, decision_id: Option<String>, reason: &str) -> Failure {
    let (end, hint) = match side {
        Side::Caller => (End::Caller, "`weave authz explain DECISION` says which rule decided"),
        Side::Callee => (
            End::Callee,
            "`weave --config CALLEE.yaml authz explain DECISION`, run by its operator, says which rule decided",
        ),
    };
    let mut failure = Failure::new(Kind::Denied, format!("denied by {side}: {reason}")).hint(hint);
    failure.subject.decision_id = decision_id;
    failure.subject.denied_by = Some(end);
    failure
}

/// Nobody has said no, so the exit status is not that of a denial.
fn undecided(error: &a2a::Error) -> Failure {
    let side =
        if error.source().is_some_and(|cause| cause.is::<Refusal>()) { Side::Caller } else { Side::Callee };
    let hint = match (side, error.message()) {
        (Side::Caller, POLICY_IS_DOWN) => {
            "start OPA, or correct `authorization.opa_endpoint`; `weave doctor` tries it"
        }
        (Side::Callee, POLICY_IS_DOWN) => {
            "the callee's operator must start OPA, or correct `authorization.opa_endpoint` in its config"
        }
        (Side::Caller, NOT_AUDITED) => "our audit log cannot be written; `weave doctor` tries it",
        (Side::Callee, NOT_AUDITED) => "the callee cannot write its audit log; its standard output says why",
        _ => "try again; if it lasts, that side's log has the cause under the decision's ID",
    };
    let kind = if error.kind() == ErrorKind::RateLimited { Kind::RateLimited } else { Kind::Unreachable };
    let mut failure = Failure::new(kind, format!("no decision from {side}: {error}")).hint(hint);
    failure.subject.decision_id = error.decision_id().map(str::to_owned);
    failure
}

fn unreachable(error: &a2a::Error) -> Failure {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    let (kind, hint) = match error.kind() {
        _ if matches!(cause, Some(TransportError::PeerWithoutIdentity { .. })) => {
            (Kind::Unreachable, "`weave doctor` with the peer's config says why")
        }
        ErrorKind::Untrusted => (
            Kind::Untrusted,
            "check the peer's spiffe_id under `peers`; each side needs a current certificate, the other's CA and, \
             for another trust domain, `identity.allowed_trust_domains`. For an external peer, check its url \
             and ca_cert_path. `weave doctor` says more",
        ),
        ErrorKind::Unavailable => (Kind::Unreachable, "the agent is full or stopping; try again"),
        ErrorKind::ConnectionLost => {
            (Kind::Unreachable, "the agent may have acted; use --idempotency-key to make a repeat safe")
        }
        _ => (
            Kind::Unreachable,
            "check that the agent is running, and its address under `peers` or `hub` in the config",
        ),
    };
    Failure::of(kind, error).hint(hint)
}

fn rate_limited(error: &a2a::Error) -> Failure {
    let when = match error.retry_after() {
        Some(wait) => format!("in {} s, raise --timeout to wait for that", wait.as_secs_f64().ceil()),
        None => "later".into(),
    };
    Failure::of(Kind::RateLimited, error)
        .hint(format!("try again {when}, or ask the agent's operator to raise its `limits`"))
}

fn refused(error: &a2a::Error) -> Failure {
    let (kind, hint) = match error.kind() {
        ErrorKind::InvalidParams | ErrorKind::ContentTypeNotSupported => {
            (Kind::Usage, "check the capability's name and input against the agent's card")
        }
        ErrorKind::TaskNotFound => (
            Kind::Usage,
            "give a task that this identity started at this agent; `weave task list` shows them",
        ),
        ErrorKind::TaskNotCancelable => (Kind::Protocol, "`weave task get` shows how the task ended"),
        ErrorKind::VersionNotSupported => {
            (Kind::Protocol, "`weave card show` lists the bindings that the agent offers")
        }
        ErrorKind::TooLarge => (Kind::Usage, "send less, or have the agent's operator raise its limit"),
        ErrorKind::Unauthenticated => (Kind::Denied, "the agent wants other credentials"),
        ErrorKind::UnsupportedOperation => {
            (Kind::Protocol, "the agent does not offer this, or the task has ended")
        }
        ErrorKind::ExtensionSupportRequired => (
            Kind::Protocol,
            "`weave card show` lists the required extensions; activate each with --extension URI",
        ),
        _ => {
            let hint =
                "the agent may have acted: `weave task list` shows its tasks, and its log may say more";
            return Failure::new(Kind::Protocol, "the agent gave no usable answer").because(error).hint(hint);
        }
    };
    Failure::new(kind, "the agent did not take the call").because(error).hint(hint)
}

impl From<UnknownTarget> for Failure {
    fn from(error: UnknownTarget) -> Self {
        CallError::from(error).into()
    }
}
