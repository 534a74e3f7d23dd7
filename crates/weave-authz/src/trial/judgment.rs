use std::fmt;

use serde_json::Value;

use crate::{Demand, Finding, Mode, Outcome, RecordedDecision, Verdict, enforcer::settle};

/// What policy says of a call that is not being made. It permits nothing.
#[derive(Clone)]
pub struct Judgment {
    allowed: bool,
    reason: String,
    verdict: Verdict,
    pub(super) input: Value,
    pub(super) findings: Vec<Finding>,
}

impl Judgment {
    /// Whether the call would go ahead, once its [demands](Self::demands) are met.
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// The approvals that the work would wait for.
    pub fn demands(&self) -> &[Demand] {
        self.verdict.demands()
    }

    /// Whether policy says the same as it did in `recorded`, reasons and titles aside.
    pub fn agrees_with(&self, recorded: &RecordedDecision) -> bool {
        self.allowed == (recorded.is_allowed() || !recorded.demands().is_empty())
            && Demand::all_ask_same(self.demands(), recorded.demands())
    }

    /// How asking the policy ended.
    pub fn outcome(&self) -> Outcome {
        self.verdict.outcome()
    }

    /// What the caller would be told.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// What went wrong, for the operator.
    pub fn detail(&self) -> Option<&str> {
        self.verdict.detail()
    }

    /// The version of the policy, if it has one.
    pub fn revision(&self) -> Option<&str> {
        self.verdict.revision()
    }

    /// The document that policy read as `input`.
    pub fn input(&self) -> &Value {
        &self.input
    }

    /// The rules that decided, and those that came closest to allowing.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub(super) fn new(verdict: Verdict, mode: Mode, input: Value) -> Self {
        let (allowed, reason) =
            match settle(verdict.clone(), mode, String::new(), crate::AuditCause::default()) {
                Ok(permit) => (true, permit.reason().to_owned()),
                Err(refusal) => (false, refusal.reason().to_owned()),
            };
        Self { allowed, reason, verdict, input, findings: Vec::new() }
    }

    /// For a question that neither "allowed" nor "denied" would answer truly.
    pub(super) fn void(self, why: String) -> Self {
        Self {
            allowed: false,
            reason: why,
            verdict: Verdict::failed("the question has no one answer"),
            ..self
        }
    }

    pub(super) fn strict(verdict: Verdict, input: Value) -> Self {
        Self::new(verdict, Mode::Strict, input)
    }
}

impl fmt::Debug for Judgment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Judgment")
            .field("allowed", &self.allowed)
            .field("verdict", &self.verdict)
            .field("findings", &self.findings)
            .finish_non_exhaustive()
    }
}
