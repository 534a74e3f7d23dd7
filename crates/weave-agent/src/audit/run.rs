//! `CAPABILITY_CALL`.

use std::{sync::Arc, time::Instant};

use serde::Serialize;
use weave_a2a::{TaskId, TaskState};
use weave_authz::AuditCause;
use weave_id::SpiffeId;
use weave_tasks::Outcome;

use crate::{checkpoint::Checkpoint, pass::Pass};

/// Records one run of a handler when dropped, so that a run that is cut short is recorded too.
pub(crate) struct RunRecord {
    checkpoint: Arc<Checkpoint>,
    cause: AuditCause,
    caller: SpiffeId,
    action: Box<str>,
    task: TaskId,
    began: Instant,
    outcome: &'static str,
}

#[derive(Serialize)]
struct Details<'a> {
    caller_id: &'a SpiffeId,
    action: &'a str,
    task_id: &'a TaskId,
    outcome: &'static str,
    /// In seconds.
    duration: f64,
}

impl RunRecord {
    pub(crate) fn begin(checkpoint: &Arc<Checkpoint>, pass: &Pass, action: &str, task: &TaskId) -> Self {
        Self {
            checkpoint: checkpoint.clone(),
            cause: pass.permit.cause().clone(),
            caller: pass.caller.clone(),
            action: action.into(),
            task: task.clone(),
            began: Instant::now(),
            outcome: "stopped",
        }
    }

    pub(crate) fn end(mut self, outcome: Outcome) -> Outcome {
        self.outcome = match outcome.state() {
            TaskState::Completed => "completed",
            TaskState::Rejected => "rejected",
            TaskState::Canceled => "canceled",
            _ => "failed",
        };
        outcome
    }
}

impl Drop for RunRecord {
    fn drop(&mut self) {
        let Self { checkpoint, cause, caller, action, task, began, outcome } = &*self;
        let duration = began.elapsed().as_secs_f64();
        let details = Details { caller_id: caller, action, task_id: task, outcome, duration };
        checkpoint.enforcer.audit().note("CAPABILITY_CALL", checkpoint.audit_level(action), cause, &details);
    }
}
