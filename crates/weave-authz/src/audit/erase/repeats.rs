//! Finds the requests that carried a task's input and started no task.
//!
//! A send that is repeated under its idempotency key is decided again, and so is one whose first try was refused.
//! No record ties such a decision to the task, yet it holds the same arguments. So does the decision on a later
//! task's question about a call that this one made.

use std::{collections::HashSet, io};

use serde_json::json;

use crate::audit::{
    AuditEntry, AuditFiles,
    entry::DECISION,
    link::Hash,
    payload,
    tasks::{Tasks, event_in},
};

/// The follow-ups, and the requests that no task is known for, with the same caller, origin, action and payload as a decision on `tasks`.
pub(super) fn find(files: &AuditFiles, tasks: &Tasks) -> io::Result<HashSet<String>> {
    let (mut calls, mut requests) = (HashSet::new(), HashSet::new());
    files.scan(|line| {
        calls.extend(decision_in(line).filter(|(decision, _)| tasks.concern(decision)).map(|(_, call)| call));
    })?;
    if calls.is_empty() {
        return Ok(requests);
    }
    files.scan(|line| {
        if let Some((decision, call)) = decision_in(line) {
            if calls.contains(&call) && !tasks.concern(&decision) {
                requests.extend(key(&decision).map(str::to_owned));
            }
        } else if let Some((_, request)) = event_in(line).as_ref().and_then(AuditEntry::task_of_request) {
            // It started another task.
            requests.remove(request);
        }
    })?;
    Ok(requests)
}

/// What [`find`] knows `entry` by, if it may be a repeat.
pub(super) fn key(entry: &AuditEntry) -> Option<&str> {
    entry.follow_up().or(entry.request().filter(|_| entry.task_id().is_none()))
}

/// A decision that holds a payload, and a digest of its call.
fn decision_in(line: &[u8]) -> Option<(AuditEntry, Hash)> {
    let decision =
        AuditEntry::of_holder(line).filter(|entry| entry.event_type == DECISION && !entry.is_erased())?;
    let quoting = decision.reason().filter(|_| line.starts_with(payload::OPENING));
    let held = decision.arguments().map(|arguments| arguments.get()).or(quoting)?;
    let call = json!([decision.caller(), decision.origin(), decision.action(), held]).to_string();
    Some((decision, Hash::of_parts([call.as_bytes()])))
}
