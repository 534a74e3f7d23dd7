//! `TASK_STARTED` and `CAPABILITY_CALL`.

use std::{sync::Arc, time::Instant};

use serde::Serialize;
use serde_json::json;
use weave_a2a::{TaskId, TaskState};
use weave_authz::AuditCause;
use weave_guard::InboundPolicy;
use weave_id::SpiffeId;
use weave_tasks::{Outcome, Run};

use super::Admitted;

/// Records one run of a handler when dropped, so that a run that is cut short is recorded too.
pub(super) struct RunRecord {
    policy: Arc<InboundPolicy>,
    cause: AuditCause,
    caller: SpiffeId,
    action: Arc<str>,
    run: Run,
    began: Instant,
    ended_in: Option<TaskState>,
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
    pub(super) fn begin(policy: &Arc<InboundPolicy>, admitted: &Admitted, run: &Run) -> Self {
        note_start(policy, admitted, run.task_id());
        Self {
            policy: policy.clone(),
            cause: admitted.admission.permit.cause().clone(),
            caller: admitted.admission.owner.caller().clone(),
            action: admitted.action.clone(),
            run: run.clone(),
            began: Instant::now(),
            ended_in: None,
        }
    }

    pub(super) fn end(mut self, outcome: Outcome) -> Outcome {
        self.ended_in = Some(outcome.state());
        outcome
    }
}

/// Ties a new task to the decision that started it. The end of its run does so too, but a crash can prevent that,
/// and then a durable task would go on with no known start, or a payload could not be found to be erased.
pub(super) fn note_start(policy: &InboundPolicy, admitted: &Admitted, task: &TaskId) {
    let (log, permit) = (policy.enforcer().audit(), &admitted.admission.permit);
    let outlives_a_crash = admitted.outlives_a_crash();
    if permit.cause().task_id().is_none() && (outlives_a_crash || log.may_have_payload(permit)) {
        let action = &*admitted.action;
        let details =
            json!({"caller_id": admitted.admission.owner.caller(), "action": action, "task_id": task});
        log.note("TASK_STARTED", policy.audit_level(action), permit.cause(), &details);
    }
}

impl Drop for RunRecord {
    fn drop(&mut self) {
        let Self { policy, cause, caller, action, run, began, ended_in } = &*self;
        let outcome = match ended_in.or_else(|| run.left_in()) {
            Some(TaskState::Completed) => "completed",
            Some(TaskState::Rejected) => "rejected",
            Some(TaskState::Canceled) => "canceled",
            Some(TaskState::Failed) => "failed",
            Some(_) => "parked",
            None if std::thread::panicking() => "failed",
            None => "stopped",
        };
        let duration = began.elapsed().as_secs_f64();
        let details = Details { caller_id: caller, action, task_id: run.task_id(), outcome, duration };
        policy.enforcer().audit().note("CAPABILITY_CALL", policy.audit_level(action), cause, &details);
    }
}
