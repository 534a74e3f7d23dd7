//! What is counted as it happens.

use weave_a2a::TaskState;
use weave_agent::{
    Observer,
    observe::{CallEnded, Decided, Outcome, RequestBegan, RequestEnded, TaskEvent},
};
use weave_authz::{Direction, RefusalKind};
use weave_telemetry::metrics::{Counters, Gauges, Histograms, Label, Readings, Vocabulary};

pub(super) const INBOUND: &str = "inbound";
pub(super) const OUTBOUND: &str = "outbound";
/// For a capability that a caller named and the agent does not have.
const UNKNOWN: &str = "(unknown)";
const MAX_REMOTE_CAPABILITIES: usize = 200;

pub(super) const DIRECTION: Label = Label::Fixed("direction");
pub(super) const PEER_ID: Label = Label::Open("peer_id");
const CAPABILITY: Label = Label::Open("capability");
const OPERATION: Label = Label::Fixed("operation");
const STATUS: Label = Label::Fixed("status");
const STATE: Label = Label::Fixed("state");

const REQUEST_BUCKETS: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const CHECK_BUCKETS: &[f64] = &[0.0001, 0.00025, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0];
const TASK_BUCKETS: &[f64] = &[0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0, 86400.0];

pub(super) struct Recorder {
    pub(super) callers: Vocabulary,
    pub(super) callees: Vocabulary,
    remote_capabilities: Vocabulary,
    requests: Counters<3>,
    request_durations: Histograms<3>,
    requests_in_flight: Gauges<0>,
    errors: Counters<2>,
    decisions: Counters<4>,
    denials: Counters<1>,
    check_durations: Histograms<3>,
    tasks_started: Counters<1>,
    tasks: Counters<2>,
    task_durations: Histograms<2>,
    calls: Counters<4>,
    call_durations: Histograms<3>,
}

impl Recorder {
    pub(super) fn new(max_peers: usize) -> Self {
        let recorder = Self {
            callers: Vocabulary::new(max_peers),
            callees: Vocabulary::new(max_peers),
            remote_capabilities: Vocabulary::new(MAX_REMOTE_CAPABILITIES),
            requests: Counters::new(
                "weave_requests",
                "Inbound requests that have ended.",
                [OPERATION, CAPABILITY, STATUS],
            ),
            request_durations: Histograms::new(
                "weave_request_duration_seconds",
                "How long inbound requests were open.",
                [OPERATION, CAPABILITY, STATUS],
                REQUEST_BUCKETS,
            ),
            requests_in_flight: Gauges::new(
                "weave_requests_in_flight",
                "Inbound requests that are open.",
                [],
            ),
            errors: Counters::new(
                "weave_errors",
                "Errors given to callers, and tasks that failed.",
                [Label::Fixed("error_type"), CAPABILITY],
            ),
            decisions: Counters::new(
                "weave_auth_decisions",
                "Decisions of the guards.",
                [DIRECTION, PEER_ID, CAPABILITY, Label::Fixed("decision")],
            ),
            denials: Counters::new(
                "weave_authz_denied",
                "Decisions that refused, for any reason.",
                [DIRECTION],
            ),
            check_durations: Histograms::new(
                "weave_auth_check_duration_seconds",
                "How long deciding and auditing took.",
                [DIRECTION, PEER_ID, CAPABILITY],
                CHECK_BUCKETS,
            ),
            tasks_started: Counters::new("weave_tasks_started", "Tasks that were made.", [CAPABILITY]),
            tasks: Counters::new("weave_tasks", "Tasks that have ended.", [CAPABILITY, STATE]),
            task_durations: Histograms::new(
                "weave_task_duration_seconds",
                "How long tasks took, with waits and restarts.",
                [CAPABILITY, STATE],
                TASK_BUCKETS,
            ),
            calls: Counters::new(
                "weave_calls",
                "Outbound requests that have ended.",
                [PEER_ID, OPERATION, CAPABILITY, STATUS],
            ),
            call_durations: Histograms::new(
                "weave_call_duration_seconds",
                "How long outbound requests were open.",
                [PEER_ID, OPERATION, CAPABILITY],
                REQUEST_BUCKETS,
            ),
        };
        recorder.requests_in_flight.add([], 0);
        recorder.denials.add([INBOUND], 0);
        recorder.denials.add([OUTBOUND], 0);
        recorder
    }

    pub(super) fn expose(&self, readings: &mut Readings<'_>) {
        self.requests.expose(readings);
        self.request_durations.expose(readings);
        self.requests_in_flight.expose(readings);
        self.errors.expose(readings);
        self.decisions.expose(readings);
        self.denials.expose(readings);
        self.check_durations.expose(readings);
        self.tasks_started.expose(readings);
        self.tasks.expose(readings);
        self.task_durations.expose(readings);
        self.calls.expose(readings);
        self.call_durations.expose(readings);
    }
}

impl Observer for Recorder {
    fn decided(&self, event: &Decided<'_>) {
        let (direction, peer, capability) = if event.direction == Direction::Inbound {
            let capability = if event.is_known { event.capability } else { UNKNOWN };
            (INBOUND, name(&self.callers, event.caller.as_str(), event.allowed), capability)
        } else {
            // A task may pass on names that its caller chose, so only an answer vouches for them.
            let capability =
                name(&self.remote_capabilities, event.capability, event.capability == event.operation);
            (OUTBOUND, name(&self.callees, event.callee.as_str(), false), capability)
        };
        self.decisions.increment([direction, peer, capability, decision(event)]);
        self.check_durations.observe([direction, peer, capability], event.duration);
        if !event.allowed {
            self.denials.increment([direction]);
        }
    }

    fn request_began(&self, _: &RequestBegan<'_>) {
        self.requests_in_flight.add([], 1);
    }

    fn request_ended(&self, event: &RequestEnded<'_>) {
        let capability = event.capability.unwrap_or_default();
        let labels = [event.operation, capability, event.outcome.label()];
        self.requests.increment(labels);
        self.request_durations.observe(labels, event.duration);
        if let Outcome::Failed(error) = event.outcome {
            self.errors.increment([error.kind().reason(), capability]);
        }
        self.requests_in_flight.add([], -1);
    }

    fn task_began(&self, event: &TaskEvent<'_>) {
        self.tasks_started.increment([event.capability]);
    }

    fn task_ended(&self, event: &TaskEvent<'_>) {
        let state = match event.state {
            TaskState::Completed => "completed",
            TaskState::Canceled => "canceled",
            TaskState::Rejected => "rejected",
            _ => "failed",
        };
        self.tasks.increment([event.capability, state]);
        self.task_durations.observe([event.capability, state], event.duration);
        if event.state == TaskState::Failed {
            self.errors.increment(["TASK_FAILED", event.capability]);
        }
    }

    fn call_ended(&self, event: &CallEnded<'_>) {
        let is_answered = matches!(event.outcome, Outcome::Answered(_));
        let peer = name(&self.callees, event.callee.as_str(), is_answered);
        let capability =
            event.capability.map_or("", |named| name(&self.remote_capabilities, named, is_answered));
        self.calls.increment([peer, event.operation, capability, event.outcome.label()]);
        self.call_durations.observe([peer, event.operation, capability], event.duration);
    }
}

/// Strangers and mistakes get half the room at most.
fn name<'a>(vocabulary: &Vocabulary, value: &'a str, is_vouched_for: bool) -> &'a str {
    if is_vouched_for { vocabulary.admit(value) } else { vocabulary.admit_if_spare(value) }
}

fn decision(event: &Decided<'_>) -> &'static str {
    match event.refusal {
        None if event.allowed => "allow",
        Some(RefusalKind::Undefined) => "undefined",
        Some(RefusalKind::Failed) => "failed",
        Some(RefusalKind::Unavailable) => "unavailable",
        Some(RefusalKind::Unaudited) => "unaudited",
        _ => "deny",
    }
}
