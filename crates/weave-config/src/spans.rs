//! What an agent does, as spans for an OpenTelemetry collector.

use std::time::Duration;

use weave_a2a::{TaskState, async_trait};
use weave_agent::{
    AgentHandle, BackgroundService, Observer,
    observe::{CallEnded, Decided, Outcome, RequestEnded, Span, TaskEvent, TraceId},
};
use weave_authz::{Direction, RefusalKind};
use weave_telemetry::otlp::{FinishedSpan, OtlpExporter, SpanKind, SpanQueue};

const CAPABILITY: &str = "agent.capability";
const CALLER: &str = "agent.caller.spiffe_id";
const TARGET: &str = "agent.target.spiffe_id";
const METHOD: &str = "a2a.method";
const TASK: &str = "a2a.task.id";
const STATE: &str = "a2a.task.state";

/// Turns events into spans.
pub(crate) struct Spans {
    pub(crate) agent_name: String,
    pub(crate) queue: SpanQueue,
}

/// Sends them for as long as the agent runs.
pub(crate) struct Export(pub(crate) OtlpExporter);

/// The kinds of span.
#[derive(Clone, Copy)]
enum Kind {
    Request,
    Task,
    Call,
    Decision,
}

impl Spans {
    fn record(
        &self,
        (kind, subject): (Kind, &str),
        (span, duration): (Span, Duration),
        describe: impl FnOnce(FinishedSpan) -> FinishedSpan,
    ) {
        if !span.is_sampled {
            return;
        }
        let (prefix, span_type, kind) = match kind {
            Kind::Request => ("handle", "request", SpanKind::Server),
            Kind::Task => ("task", "task", SpanKind::Internal),
            Kind::Call => ("call", "call", SpanKind::Client),
            Kind::Decision => ("authz_check", "authorization", SpanKind::Internal),
        };
        self.queue.offer(|| {
            let name = format!("{prefix}_{subject}");
            let finished = FinishedSpan::new(&name, kind, span.trace_id.to_bytes(), span.span_id.to_bytes())
                .parent(span.parent_id.map(|parent| parent.to_bytes()))
                .timed(span.started, duration)
                .attribute("agent.name", &self.agent_name)
                .attribute("span.type", span_type);
            describe(finished)
        });
    }
}

impl Observer for Spans {
    fn samples(&self, trace: TraceId) -> bool {
        self.queue.samples(trace.to_bytes())
    }

    fn decided(&self, event: &Decided<'_>) {
        let (direction, peer) = match event.direction {
            Direction::Inbound => ("inbound", event.caller),
            _ => ("outbound", event.callee),
        };
        // A denial is policy at work. It is the request or the call that fails by it.
        let has_failed =
            event.refusal.is_some_and(|kind| !matches!(kind, RefusalKind::Denied | RefusalKind::Undefined));
        self.record((Kind::Decision, direction), (event.span, event.duration), |span| {
            span.attribute("authz.direction", direction)
                .attribute("authz.decision", if event.allowed { "allow" } else { "deny" })
                .attribute("authz.decision_id", event.decision_id)
                .attribute("authz.reason", event.reason)
                .attribute("agent.peer.spiffe_id", peer)
                .attribute(METHOD, event.operation)
                .optional(CAPABILITY, event.is_known.then_some(event.capability))
                .optional(TASK, event.task_id)
                .failure(has_failed.then_some(event.reason))
        });
    }

    fn request_ended(&self, event: &RequestEnded<'_>) {
        let subject = subject(event.operation, event.capability);
        self.record((Kind::Request, subject), (event.span, event.duration), |span| {
            let span = span.attribute(CALLER, event.caller).attribute(METHOD, event.operation);
            with_outcome(
                span.optional(CAPABILITY, event.capability).optional(TASK, event.task_id),
                event.outcome,
            )
        });
    }

    fn task_ended(&self, event: &TaskEvent<'_>) {
        self.record((Kind::Task, event.capability), (event.span, event.duration), |span| {
            span.attribute(CALLER, event.caller)
                .attribute(CAPABILITY, event.capability)
                .attribute(TASK, event.task_id)
                .attribute(STATE, event.state)
                .failure(Some(event.state).filter(has_gone_wrong))
        });
    }

    fn call_ended(&self, event: &CallEnded<'_>) {
        let subject = subject(event.operation, event.capability);
        self.record((Kind::Call, subject), (event.span, event.duration), |span| {
            let span = span.attribute(TARGET, event.callee).attribute(METHOD, event.operation);
            let span = span.optional(CAPABILITY, event.capability).optional(TASK, event.callee_task_id);
            with_outcome(span, event.outcome)
        });
    }
}

#[async_trait]
impl BackgroundService for Export {
    fn name(&self) -> &'static str {
        "the trace exporter"
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        self.0.run(agent.stopped()).await;
    }
}

/// A look at a task is named for its method, so that it is not taken for the work.
fn subject<'a>(operation: &'a str, capability: Option<&'a str>) -> &'a str {
    capability.filter(|_| matches!(operation, "SendMessage" | "SendStreamingMessage")).unwrap_or(operation)
}

/// An error's text may quote a payload, so only its kind is given.
fn with_outcome(span: FinishedSpan, outcome: Outcome<'_>) -> FinishedSpan {
    let span = span.attribute("a2a.outcome", outcome.label());
    match outcome {
        Outcome::Answered(state) => span.optional(STATE, state).failure(state.filter(has_gone_wrong)),
        Outcome::Failed(error) => {
            let kind = error.kind().reason();
            span.attribute("error.type", kind)
                .optional("authz.decision_id", error.decision_id())
                .failure(Some(kind))
        }
        _ => span,
    }
}

fn has_gone_wrong(state: &TaskState) -> bool {
    matches!(state, TaskState::Failed | TaskState::Rejected)
}
