//! Finds the records of tasks. A task has no ID yet when its start is decided, so a later event names it.

use std::{collections::HashSet, io};

use super::{AuditEntry, AuditFiles, entry::DECISION, link::event_type};

/// The events whose caller, chain and trace are their task's own, and not an approver's or an operator's.
const RUNS: [&str; 2] = ["TASK_STARTED", "CAPABILITY_CALL"];

/// Some tasks, and the requests that are known to be about them.
#[derive(Default)]
pub(super) struct Tasks {
    ids: HashSet<String>,
    requests: HashSet<String>,
}

impl Tasks {
    /// The tasks `ids`, and those with a run whose record `is_wanted`.
    pub(super) fn find(
        files: &AuditFiles,
        ids: impl IntoIterator<Item = String>,
        is_wanted: impl Fn(&AuditEntry) -> bool,
    ) -> io::Result<Self> {
        let mut tasks = Self { ids: ids.into_iter().collect(), requests: HashSet::new() };
        files.scan(|line| {
            let Some(event) = event_in(line) else { return };
            if let Some((task, request)) = event.task_of_request()
                && (tasks.ids.contains(task) || RUNS.contains(&event.event_type()) && is_wanted(&event))
            {
                tasks.ids.insert(task.to_owned());
                tasks.requests.insert(request.to_owned());
            }
        })?;
        Ok(tasks)
    }

    pub(super) fn has(&self, task: &str) -> bool {
        self.ids.contains(task)
    }

    pub(super) fn concern(&self, entry: &AuditEntry) -> bool {
        match entry.task_id() {
            Some(task) => self.has(task),
            None => entry.request().is_some_and(|request| self.requests.contains(request)),
        }
    }
}

/// Decisions are most of a log, and are passed over unparsed.
pub(super) fn event_in(line: &[u8]) -> Option<AuditEntry> {
    event_type(line).filter(|found| *found != DECISION.as_bytes()).and_then(|_| AuditEntry::of(line))
}
