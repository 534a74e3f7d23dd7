use std::{fmt, time::Duration};

use uuid::Uuid;

use crate::{AuditCause, Demand, Verdict, verdict::Obstacle};

/// Proof that an operation was allowed and audited. Only an [`Enforcer`](crate::Enforcer) makes one.
///
/// ```compile_fail,E0451
/// let forged = weave_authz::Permit {
///     decision_id: String::new(),
///     verdict: weave_authz::Verdict::allow(),
///     cause: weave_authz::AuditCause::default(),
/// };
/// ```
#[derive(Debug)]
pub struct Permit {
    pub(crate) decision_id: String,
    pub(crate) verdict: Verdict,
    pub(crate) cause: AuditCause,
}

/// Why an operation may not go ahead. `Display` and `Debug` show only what a remote caller may know.
#[derive(Clone, thiserror::Error)]
#[error("{} (decision {decision_id})", self.reason())]
pub struct Refusal {
    pub(crate) decision_id: String,
    pub(crate) kind: RefusalKind,
    pub(crate) verdict: Box<Verdict>,
    quota_wait: Option<Duration>,
}

/// The ways in which an operation is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// Policy said no, or a check outside policy did.
    Denied,
    /// Policy said nothing.
    Undefined,
    /// Policy could not be evaluated, or not in time.
    Failed,
    /// No connection to the policy service was to be had.
    Unavailable,
    /// The decision could not be written to the audit log.
    Unaudited,
}

impl Permit {
    /// The key of this decision in the audit log.
    pub fn decision_id(&self) -> &str {
        &self.decision_id
    }

    /// What ties later audit records to this decision.
    pub fn cause(&self) -> &AuditCause {
        &self.cause
    }

    /// The policy's stated reason, or else a fixed phrase.
    pub fn reason(&self) -> &str {
        self.verdict.reason().unwrap_or("allowed by policy")
    }

    /// The approvals that the work needs before it starts. Only
    /// [`Enforcer::check_with_demands`](crate::Enforcer::check_with_demands) gives a permit that has any.
    pub fn demands(&self) -> &[Demand] {
        self.verdict.demands()
    }
}

impl Refusal {
    pub(crate) fn new(decision_id: String, kind: RefusalKind, verdict: Box<Verdict>) -> Self {
        Self { decision_id, kind, verdict, quota_wait: None }
    }

    pub(crate) fn over_quota(self, wait: Duration) -> Self {
        Self { quota_wait: Some(wait), ..self }
    }

    /// Set if the caller is past its [quota](crate::PolicyInput::with_refusal_quota): how long it should wait.
    /// The refusal is then counted in the audit log, and has no record of its own.
    pub fn quota_wait(&self) -> Option<Duration> {
        self.quota_wait
    }

    /// The key of this decision in the audit log.
    pub fn decision_id(&self) -> &str {
        &self.decision_id
    }

    /// In which way the operation was refused.
    pub fn kind(&self) -> RefusalKind {
        self.kind
    }

    /// Whether policy or a guard said no, as opposed to being unable to say.
    pub fn is_denial(&self) -> bool {
        matches!(self.kind, RefusalKind::Denied | RefusalKind::Undefined) && self.verdict.obstacle().is_none()
    }

    /// Whether the same call may pass later with no change to the policy.
    pub fn is_transient(&self) -> bool {
        matches!(self.verdict.obstacle(), Some(Obstacle::Outage | Obstacle::Busy))
    }

    /// Whether the decision waited in vain behind other slow ones.
    pub fn is_busy(&self) -> bool {
        self.verdict.obstacle() == Some(Obstacle::Busy)
    }

    /// The policy's stated reason, or else a fixed phrase. Safe to send to a remote caller.
    pub fn reason(&self) -> &str {
        self.verdict.reason().unwrap_or(match self.kind {
            RefusalKind::Denied => "denied by policy",
            RefusalKind::Undefined => "the policy gave no decision",
            RefusalKind::Failed if self.is_busy() => "the policy is busy with other calls",
            RefusalKind::Failed => "the policy could not be evaluated",
            RefusalKind::Unavailable => "the policy service is unavailable",
            RefusalKind::Unaudited => "the decision could not be audited",
        })
    }

    /// What went wrong, for the operator. Never send it to a remote caller.
    pub fn detail(&self) -> Option<&str> {
        self.verdict.detail()
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("decision_id", &self.decision_id)
            .field("kind", &self.kind)
            .field("reason", &self.reason())
            .finish_non_exhaustive()
    }
}

pub(crate) fn new_decision_id() -> String {
    Uuid::new_v4().to_string()
}
