use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use weave_id::SpiffeId;

use crate::{AuditLevel, Direction, Mode, Outcome, Permit, PolicyInput, Refusal, RefusalKind, Verdict};

const USUAL_LINE_BYTES: usize = 640;

/// The audit format. It has no place for arguments, message text or error details, which may quote them.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Record<'a> {
    version: u8,
    event_type: &'static str,
    timestamp: Timestamp,
    level: AuditLevel,
    decision_id: &'a str,
    direction: Direction,
    operation: &'a str,
    action: &'a str,
    caller_id: &'a str,
    callee_id: &'a str,
    chain: &'a [SpiffeId],
    chain_attested_by: Option<&'a SpiffeId>,
    decision: &'static str,
    outcome: &'static str,
    reason: &'a str,
    mode: Mode,
    policy_revision: Option<&'a str>,
    /// In seconds.
    duration: f64,
}

impl<'a> Record<'a> {
    pub(crate) fn of_permit(
        input: &'a PolicyInput,
        level: AuditLevel,
        took: Duration,
        permit: &'a Permit,
    ) -> Self {
        let outcome = match (input.mode(), permit.verdict.outcome()) {
            (Mode::Disabled, _) => "skipped",
            (_, Outcome::Unavailable) => "unavailable",
            _ => "allow",
        };
        let record = Self::new(input, level, took, permit.decision_id(), &permit.verdict);
        Self { decision: "allow", outcome, reason: permit.reason(), ..record }
    }

    pub(crate) fn of_refusal(
        input: &'a PolicyInput,
        level: AuditLevel,
        took: Duration,
        refusal: &'a Refusal,
    ) -> Self {
        Self::new(input, level, took, refusal.decision_id(), &refusal.verdict).overruled_by(refusal)
    }

    pub(super) fn overruled_by(self, refusal: &'a Refusal) -> Self {
        let outcome = match refusal.kind() {
            RefusalKind::Denied => "denied",
            RefusalKind::Undefined => "undefined",
            RefusalKind::Failed => "failed",
            RefusalKind::Unavailable => "unavailable",
            RefusalKind::Unaudited => "unaudited",
        };
        Self { decision: "deny", outcome, reason: refusal.reason(), ..self }
    }

    pub(super) fn decision_id(&self) -> &'a str {
        self.decision_id
    }

    pub(super) fn to_line(self) -> serde_json::Result<Vec<u8>> {
        let mut line = Vec::with_capacity(USUAL_LINE_BYTES);
        serde_json::to_writer(&mut line, &self)?;
        line.push(b'\n');
        Ok(line)
    }

    fn new(
        input: &'a PolicyInput,
        level: AuditLevel,
        took: Duration,
        decision_id: &'a str,
        verdict: &'a Verdict,
    ) -> Self {
        Self {
            version: 1,
            event_type: "AUTH_CHECK",
            timestamp: input.stamp(),
            level,
            decision_id,
            direction: input.direction(),
            operation: input.operation(),
            action: input.action(),
            caller_id: input.caller().as_str(),
            callee_id: input.callee().as_str(),
            chain: input.chain(),
            chain_attested_by: input.chain_attested_by(),
            decision: "deny",
            outcome: "denied",
            reason: "",
            mode: input.mode(),
            policy_revision: verdict.revision(),
            duration: took.as_secs_f64(),
        }
    }
}
