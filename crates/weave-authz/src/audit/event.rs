//! Every record that is not a decision.

use jiff::Timestamp;
use serde::Serialize;
use weave_id::SpiffeId;

use super::{AuditLog, link::VERSION, payload};
use crate::{AuditCause, AuditLevel, Permit, Refusal};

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

#[derive(Serialize)]
struct Erasable<T> {
    payload: T,
}

impl AuditLog {
    /// Records something that is about to be done under `permit`, as a line with its decision's ID and with
    /// `details`, which must hold no payload or secret. After an error it must not be done.
    ///
    /// This blocks for as long as another writer holds the log, which is two seconds at most.
    pub fn event(
        &self,
        event_type: &str,
        level: AuditLevel,
        permit: &Permit,
        details: &impl Serialize,
    ) -> Result<(), Refusal> {
        let Some(shared) = &self.0 else { return Ok(()) };
        let record = encode(event_type, level, shared.agent_id.get(), permit.cause(), details);
        (record.map_err(|error| error.to_string()).and_then(|record| shared.write_blocking(record)))
            .map_err(|problem| super::unaudited(permit.decision_id(), problem))
    }

    /// Like [`event`](Self::event), but it holds up no thread of the runtime.
    pub async fn event_async(
        &self,
        event_type: &str,
        level: AuditLevel,
        permit: &Permit,
        details: &impl Serialize,
    ) -> Result<(), Refusal> {
        self.event_with_payload(event_type, level, permit, details, None::<&()>).await
    }

    /// Like [`event_async`](Self::event_async), with a `payload` that can be [erased](Self::erase). It counts as a
    /// task's if `details` has that `task_id`.
    pub async fn event_with_payload(
        &self,
        event_type: &str,
        level: AuditLevel,
        permit: &Permit,
        details: &impl Serialize,
        payload: Option<&impl Serialize>,
    ) -> Result<(), Refusal> {
        self.write_event(event_type, level, permit.cause(), details, payload)
            .await
            .map_err(|problem| super::unaudited(permit.decision_id(), problem))
    }

    /// Records something that has happened, and so cannot be refused. `details` must hold no payload or secret.
    /// It is written with the next decision, or else within moments.
    ///
    /// While the log cannot be written, 1,024 such records wait. Any more are counted in an `AUDIT_GAP` record.
    pub fn note(&self, event_type: &str, level: AuditLevel, cause: &AuditCause, details: &impl Serialize) {
        let Some(shared) = &self.0 else { return };
        let record = encode(event_type, level, shared.agent_id.get(), cause, details);
        shared.write_soon(record);
    }

    pub(crate) async fn write_event(
        &self,
        event_type: &str,
        level: AuditLevel,
        cause: &AuditCause,
        details: &impl Serialize,
        payload: Option<&impl Serialize>,
    ) -> Result<(), String> {
        let Some(shared) = &self.0 else { return Ok(()) };
        let record = encode(event_type, level, shared.agent_id.get(), cause, details);
        let record = record.and_then(|record| match payload {
            Some(payload) => payload::attach(&record, &Erasable { payload }),
            None => Ok(record),
        });
        shared.write(record.map_err(|error| error.to_string())?).await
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
