//! Turns what an agent does into records. Traffic with the hub is left out, or reporting would report itself.

use std::{collections::VecDeque, time::Duration};

use weave_a2a::{ErrorKind, TaskState, Timestamp};
use weave_agent::{
    Observer,
    observe::{ApprovalDecided, CallBegan, CallEnded, Decided, Outcome, RequestEnded, Span, TaskEvent},
};
use weave_authz::{Direction, RefusalKind};
use weave_id::SpiffeId;

use super::Reporter;
use crate::activity::{
    CallRecord, CallState, Counts, DecisionOutcome, DecisionRecord,
    record::{Entry, is_send},
};

const MAX_UNFINISHED: usize = 256;
const MAX_RULINGS: usize = 256;
/// Allowed reads, such as polls, would bury the decisions that matter.
const READS: [&str; 5] = ["Get", "Inspect", "List", "Subscribe", "Watch"];
const ONE_CALL: Counts = Counts { calls: 1, failures: 0, denials: 0 };
const ONE_FAILURE: Counts = Counts { calls: 0, failures: 1, denials: 0 };
const ONE_DENIAL: Counts = Counts { calls: 0, failures: 0, denials: 1 };

/// Our latest calls whose tasks outlived the request. A later poll may show how they ended.
#[derive(Default)]
pub(super) struct Unfinished(VecDeque<CallRecord>);

impl Observer for Reporter {
    fn decided(&self, event: &Decided<'_>) {
        let is_read = READS.iter().any(|verb| event.operation.starts_with(verb));
        if self.is_hub(event.callee) || (event.allowed && is_read) {
            return;
        }
        let outcome = match event.refusal {
            _ if event.allowed => DecisionOutcome::Allowed,
            Some(RefusalKind::Denied | RefusalKind::Undefined) => DecisionOutcome::Denied,
            _ => DecisionOutcome::Failed,
        };
        let decision = DecisionRecord {
            decision_id: event.decision_id.into(),
            direction: event.direction,
            caller: event.caller.clone(),
            callee: event.callee.clone(),
            user: event.user.map(Into::into),
            operation: event.operation.into(),
            action: event.capability.into(),
            outcome,
            reason: event.reason.into(),
            time: event.span.started.into(),
            trace_id: Some(event.span.trace_id.to_string()),
            span_id: event.span.parent_id.map(|id| id.to_string()),
            task_id: event.task_id.map(ToString::to_string),
            answer: None,
        };
        if outcome == DecisionOutcome::Denied {
            self.0.outbox.lock().count(decision.direction, decision.peer(), ONE_DENIAL);
        }
        if event.allowed && event.direction == Direction::Inbound && event.operation == "DecideApproval" {
            let mut approvals = self.0.approvals.lock();
            approvals.truncate(MAX_RULINGS - 1);
            approvals.push_front(decision.clone());
        }
        self.note(Entry::Decision(decision));
    }

    /// Sends the decision that let the approver in once more, with the answer and as a part of the run that asked.
    fn approval_decided(&self, event: &ApprovalDecided<'_>) {
        let approval =
            self.0.approvals.lock().iter().find(|one| one.decision_id == event.decision_id).cloned();
        if let Some(approval) = approval {
            let (answer, task_id) = (Some(event.answer), Some(event.task_id.to_string()));
            let trace_id = event.trace_id.map(|id| id.to_string());
            self.note(Entry::Decision(DecisionRecord {
                answer,
                task_id,
                trace_id,
                span_id: None,
                ..approval
            }));
        }
    }

    /// A message that made no task: it was refused, or answered at once.
    fn request_ended(&self, event: &RequestEnded<'_>) {
        if !is_send(event.operation) || event.task_id.is_some() || self.is_hub(event.agent) {
            return;
        }
        let capability = event.capability.unwrap_or(event.operation);
        let call = running(Direction::Inbound, event.caller, event.agent, capability, &event.span);
        self.count(&call, ONE_CALL);
        self.note_call(call, state_after(event.outcome, false), event.duration);
    }

    fn task_began(&self, event: &TaskEvent<'_>) {
        if !self.is_hub(event.agent) {
            self.0.outbox.lock().count(Direction::Inbound, event.caller, ONE_CALL);
        }
        self.task_changed(event);
    }

    fn task_changed(&self, event: &TaskEvent<'_>) {
        if self.is_hub(event.agent) {
            return;
        }
        let state = match state_of(event.state) {
            state if event.awaits_approval && !state.has_ended() => {
                self.0.outbox.lock().approvals_asked += 1;
                CallState::AwaitingApproval
            }
            state => state,
        };
        let call = CallRecord {
            user: event.user.map(Into::into),
            task_id: Some(event.task_id.to_string()),
            parent_span_id: event.caller_span_id.map(|id| id.to_string()),
            request_span_id: event.span.parent_id.map(|id| id.to_string()),
            approvals: event.approvals.to_vec(),
            ..running(Direction::Inbound, event.caller, event.agent, event.capability, &event.span)
        };
        self.note_call(call, state, event.duration);
    }

    fn task_ended(&self, event: &TaskEvent<'_>) {
        self.task_changed(event);
    }

    fn call_began(&self, event: &CallBegan<'_>) {
        if is_send(event.operation) && !self.is_hub(event.callee) {
            let capability = event.capability.unwrap_or(event.operation);
            let call = running(Direction::Outbound, event.agent, event.callee, capability, &event.span);
            self.count(&call, ONE_CALL);
            self.note_call(call, CallState::Running, Duration::ZERO);
        }
    }

    fn call_ended(&self, event: &CallEnded<'_>) {
        if self.is_hub(event.callee) {
            return;
        }
        let task_id = event.callee_task_id.map(|id| id.as_str());
        if let (Some(task_id), Outcome::Answered(Some(state))) = (task_id, event.outcome)
            && state.is_terminal()
        {
            let finished = self.0.unfinished.lock().take(event.callee, task_id);
            for call in finished {
                let age = Timestamp::now().unix_millis().abs_diff(call.started_at.unix_millis());
                self.note_call(call, state_of(state), Duration::from_millis(age));
            }
        }
        if !is_send(event.operation) {
            return;
        }
        let capability = event.capability.unwrap_or(event.operation);
        let call = CallRecord {
            task_id: task_id.map(Into::into),
            ..running(Direction::Outbound, event.agent, event.callee, capability, &event.span)
        };
        let state = state_after(event.outcome, task_id.is_some());
        if !state.has_ended() {
            self.0.unfinished.lock().add(call.clone());
        }
        self.note_call(call, state, event.duration);
    }
}

impl Reporter {
    fn is_hub(&self, id: &SpiffeId) -> bool {
        id == self.0.hub.id()
    }

    fn count(&self, call: &CallRecord, counts: Counts) {
        self.0.outbox.lock().count(call.direction, call.peer(), counts);
    }

    fn note_call(&self, call: CallRecord, state: CallState, age: Duration) {
        if state == CallState::Failed {
            self.count(&call, ONE_FAILURE);
        }
        let now = Some(call.started_at.after(age));
        let (ended_at, open_at) = if state.has_ended() { (now, None) } else { (None, now) };
        self.note(Entry::Call(CallRecord { state, ended_at, open_at, ..call }));
    }
}

impl Unfinished {
    fn add(&mut self, call: CallRecord) {
        // Clipped, since the callee chose the task's ID.
        if let Entry::Call(call) = Entry::Call(call).clipped() {
            if self.0.len() >= MAX_UNFINISHED {
                self.0.pop_front();
            }
            self.0.push_back(call);
        }
    }

    fn take(&mut self, callee: &SpiffeId, task_id: &str) -> Vec<CallRecord> {
        let fits = |call: &CallRecord| call.task_id.as_deref() == Some(task_id) && call.callee == *callee;
        std::iter::from_fn(|| self.0.iter().position(fits).and_then(|index| self.0.remove(index))).collect()
    }
}

fn running(
    direction: Direction,
    caller: &SpiffeId,
    callee: &SpiffeId,
    capability: &str,
    span: &Span,
) -> CallRecord {
    CallRecord {
        direction,
        caller: caller.clone(),
        callee: callee.clone(),
        user: None,
        capability: capability.into(),
        task_id: None,
        state: CallState::Running,
        started_at: span.started.into(),
        ended_at: None,
        open_at: None,
        trace_id: span.trace_id.to_string(),
        span_id: span.span_id.to_string(),
        parent_span_id: span.parent_id.map(|id| id.to_string()),
        request_span_id: None,
        approvals: Vec::new(),
    }
}

fn state_of(state: TaskState) -> CallState {
    match state {
        TaskState::Completed => CallState::Completed,
        TaskState::Failed | TaskState::Rejected => CallState::Failed,
        TaskState::Canceled => CallState::Canceled,
        TaskState::InputRequired | TaskState::AuthRequired => CallState::Waiting,
        _ => CallState::Running,
    }
}

/// The state of a call whose request is over. Its task, if it has one, may not be.
fn state_after(outcome: Outcome<'_>, has_task: bool) -> CallState {
    match outcome {
        Outcome::Answered(Some(state)) if state.is_terminal() => state_of(state),
        Outcome::Answered(Some(_)) => CallState::Waiting,
        Outcome::Answered(None) => CallState::Completed,
        Outcome::Failed(error) => match error.kind() {
            ErrorKind::PermissionDenied => CallState::Denied,
            ErrorKind::ConnectionLost if has_task => CallState::Waiting,
            _ => CallState::Failed,
        },
        _ if has_task => CallState::Waiting,
        _ => CallState::Canceled,
    }
}
