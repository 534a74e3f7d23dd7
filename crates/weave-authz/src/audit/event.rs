use jiff::Timestamp;
use serde::Serialize;

use super::AuditLog;
use crate::{AuditLevel, Permit, Refusal, RefusalKind, Verdict};

#[derive(Serialize)]
struct Event<'a, T> {
    version: u8,
    event_type: &'a str,
    timestamp: Timestamp,
    level: AuditLevel,
    decision_id: &'a str,
    details: T,
}

impl AuditLog {
    /// Records something that was done under `permit`, as a line with its decision's ID and with `details`,
    /// which must hold no payload or secret.
    pub fn event(
        &self,
        event_type: &str,
        level: AuditLevel,
        permit: &Permit,
        details: &impl Serialize,
    ) -> Result<(), Refusal> {
        let decision_id = permit.decision_id();
        self.write_event(event_type, level, decision_id, details).map_err(|problem| Refusal {
            decision_id: decision_id.to_owned(),
            kind: RefusalKind::Unaudited,
            verdict: Box::new(Verdict::failed(problem)),
        })
    }

    pub(crate) fn write_event(
        &self,
        event_type: &str,
        level: AuditLevel,
        decision_id: &str,
        details: &impl Serialize,
    ) -> Result<(), String> {
        let Some(writer) = &self.0 else { return Ok(()) };
        let event =
            Event { version: 1, event_type, timestamp: Timestamp::now(), level, decision_id, details };
        let line = serde_json::to_string(&event).map_err(|error| error.to_string())?;
        writer.lock().write((line + "\n").as_bytes())
    }
}
