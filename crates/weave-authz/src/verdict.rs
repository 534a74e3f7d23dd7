use std::sync::Arc;

use serde::Serialize;

use crate::{Demand, demand};

const MAX_REASON_CHARACTERS: usize = 512;
const CANNOT_WAIT: &str = "policy demands approval, and this call cannot wait for it";

/// An authorizer's answer, before the mode is applied and the decision audited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    outcome: Outcome,
    reason: Option<String>,
    is_reason_fixed: bool,
    detail: Option<String>,
    revision: Option<Arc<str>>,
    obstacle: Option<Obstacle>,
    demands: Vec<Demand>,
}

/// Why a policy did not decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// It is away or ran out of time, so a later try may succeed.
    Outage,
    /// Other slow decisions were ahead of this one.
    Busy,
    /// It has no answer for this input until somebody changes it.
    PolicyError,
}

/// How asking the policy ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The policy said yes.
    Allow,
    /// The policy said no.
    Denied,
    /// The policy said nothing.
    Undefined,
    /// The policy could not be evaluated, or not in time.
    Failed,
    /// No connection to the policy service was to be had.
    Unavailable,
}

impl Verdict {
    /// The policy said yes.
    pub fn allow() -> Self {
        Self::of(Outcome::Allow, None)
    }

    /// The policy said no.
    pub fn denied() -> Self {
        Self::of(Outcome::Denied, None)
    }

    /// The policy said nothing.
    pub fn undefined() -> Self {
        Self::of(Outcome::Undefined, None)
    }

    /// The policy could not be evaluated just now, and the caller is told to try again. `detail` stays on this
    /// machine.
    pub fn failed(detail: impl Into<String>) -> Self {
        Self::of(Outcome::Failed, Some(detail.into())).with_obstacle(Obstacle::Outage)
    }

    /// The policy meets an error on this input, and would do so again. `detail` stays on this machine.
    pub fn policy_error(detail: impl Into<String>) -> Self {
        Self::failed(detail).with_obstacle(Obstacle::PolicyError)
    }

    /// No connection to the policy service was to be had. Permissive mode lets such a call pass, so use
    /// [`failed`](Self::failed) for anything that a caller could bring about.
    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::of(Outcome::Unavailable, Some(detail.into())).with_obstacle(Obstacle::Outage)
    }

    /// States the policy's reason, which a remote caller may read.
    ///
    /// It is cut to 512 characters and control characters become spaces, since a policy may quote its input.
    #[must_use]
    pub fn with_reason(mut self, reason: impl AsRef<str>) -> Self {
        let reason = reason.as_ref();
        let one_line = reason.chars().map(|c| if c.is_control() { ' ' } else { c });
        self.reason = (!reason.is_empty()).then(|| one_line.take(MAX_REASON_CHARACTERS).collect());
        self.is_reason_fixed = false;
        self
    }

    /// States a reason that quotes no arguments, message or context. The audit log keeps it for good, whereas any
    /// other is a payload that can be erased.
    #[must_use]
    pub fn with_fixed_reason(self, reason: impl AsRef<str>) -> Self {
        self.with_reason(reason).fixed_if(true)
    }

    /// Adds an explanation for the operator, which no remote caller sees.
    #[must_use]
    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }

    /// Names the version of the policy that decided.
    #[must_use]
    pub fn with_revision(mut self, revision: impl Into<Arc<str>>) -> Self {
        self.revision = Some(revision.into());
        self
    }

    /// Lets allowed work start only once all of `demands` are met. A refusal stays as it is, and over 16 are an error.
    #[must_use]
    pub fn with_demands(self, demands: Vec<Demand>) -> Self {
        match demand::are_too_many(&demands) {
            _ if self.outcome != Outcome::Allow => self,
            Some(problem) => Self { revision: self.revision, ..Self::policy_error(problem) },
            None => Self { demands, ..self },
        }
    }

    /// The approvals that the work needs before it starts.
    pub fn demands(&self) -> &[Demand] {
        &self.demands
    }

    /// How asking ended.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The policy's stated reason.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The explanation for the operator.
    pub fn detail(&self) -> Option<&str> {
        self.detail.as_deref()
    }

    /// The version of the policy that decided, if known.
    pub fn revision(&self) -> Option<&str> {
        self.revision.as_deref()
    }

    #[cfg(feature = "rego")]
    pub(crate) fn without_reason(self) -> Self {
        Self { reason: None, ..self }
    }

    /// Holds any authorizer to the operations on which demands are read.
    pub(crate) fn on(mut self, operation: &str) -> Self {
        if !self.demands.is_empty() && !demand::starts_work(operation) {
            self.demands.clear();
        }
        self
    }

    /// For a call that cannot wait. The demands stay, for the audit log.
    pub(crate) fn refusing_demands(self) -> Self {
        if self.demands.is_empty() {
            return self;
        }
        Self { outcome: Outcome::Denied, ..self }.with_fixed_reason(CANNOT_WAIT)
    }

    pub(crate) fn fixed_if(self, is_reason_fixed: bool) -> Self {
        Self { is_reason_fixed: is_reason_fixed && self.reason.is_some(), ..self }
    }

    pub(crate) fn may_quote_payload(&self) -> bool {
        self.reason.is_some() && !self.is_reason_fixed
    }

    pub(crate) fn obstacle(&self) -> Option<Obstacle> {
        self.obstacle
    }

    pub(crate) fn with_obstacle(self, obstacle: Obstacle) -> Self {
        Self { obstacle: Some(obstacle), ..self }
    }

    /// For the verdict of an evaluation that nothing cut short: if it failed, the policy is at fault.
    #[cfg(any(feature = "rego", feature = "opa"))]
    pub(crate) fn fully_evaluated(self) -> Self {
        Self { obstacle: self.obstacle.map(|_| Obstacle::PolicyError), ..self }
    }

    fn of(outcome: Outcome, detail: Option<String>) -> Self {
        let demands = Vec::new();
        Self {
            outcome,
            reason: None,
            is_reason_fixed: false,
            detail,
            revision: None,
            obstacle: None,
            demands,
        }
    }
}
