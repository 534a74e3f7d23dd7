//! Every record that is not a decision.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use weave_id::SpiffeId;

use super::{AuditLog, link::VERSION};
use crate::{AuditLevel, Permit, PolicyInput, Refusal, Verdict};

/// The decision under which something is done, as audit records name it. Cheap to clone.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct AuditCause(Arc<Cause>);

#[derive(Debug, Default, Serialize)]
struct Cause {
    decision_id: Option<String>,
    policy_revision: Option<String>,
    chain: Vec<SpiffeId>,
    trace_id: Option<String>,
    span_id: Option<String>,
}

#[derive(Serialize)]
struct Event<'a, T> {
    version: u8,
    event_type: &'a str,
    timestamp: Timestamp,
    level: AuditLevel,
    agent_id: Option<&'a SpiffeId>,
    #[serde(flatten)]
    cause: &'a AuditCause,
    details: T,
}

impl AuditCause {
    /// For what no call caused, such as a start.
    pub fn runtime(policy_revision: Option<String>) -> Self {
        Self(Arc::new(Cause { policy_revision, ..Cause::default() }))
    }

    pub(crate) fn of(input: &PolicyInput, decision_id: &str, verdict: &Verdict) -> Self {
        Self(Arc::new(Cause {
            decision_id: Some(decision_id.to_owned()),
            policy_revision: verdict.revision().map(str::to_owned),
            chain: input.chain().to_vec(),
            trace_id: input.trace_id(),
            span_id: input.span_id(),
        }))
    }
}

impl AuditLog {
    /// Records something that is about to be done under `permit`, as a line with its decision's ID and with
    /// `details`, which must hold no payload or secret. After an error it must not be done.
    pub fn event(
        &self,
        event_type: &str,
        level: AuditLevel,
        permit: &Permit,
        details: &impl Serialize,
    ) -> Result<(), Refusal> {
        self.write_event(event_type, level, permit.cause(), details)
            .map_err(|problem| super::unaudited(permit.decision_id(), problem))
    }

    /// Records something that has happened, and so cannot be refused. `details` must hold no payload or secret.
    ///
    /// While the log cannot be written, 1,024 such records wait. Any more are counted in an `AUDIT_GAP` record.
    pub fn note(&self, event_type: &str, level: AuditLevel, cause: &AuditCause, details: &impl Serialize) {
        let Some(shared) = &self.0 else { return };
        let record = encode(event_type, level, shared.agent_id.get(), cause, details);
        shared.writer.lock().write_or_keep(record);
    }

    pub(crate) fn write_event(
        &self,
        event_type: &str,
        level: AuditLevel,
        cause: &AuditCause,
        details: &impl Serialize,
    ) -> Result<(), String> {
        let Some(shared) = &self.0 else { return Ok(()) };
        let record = encode(event_type, level, shared.agent_id.get(), cause, details);
        let record = record.map_err(|error| error.to_string())?;
        shared.writer.lock().write(&record)
    }
}

pub(super) fn encode(
    event_type: &str,
    level: AuditLevel,
    agent_id: Option<&SpiffeId>,
    cause: &AuditCause,
    details: &impl Serialize,
) -> serde_json::Result<Vec<u8>> {
    let timestamp = Timestamp::now();
    super::to_json(&Event { version: VERSION, event_type, timestamp, level, agent_id, cause, details })
}
