//! A task's place in its trace. It is kept in the task's head, so that any process that writes there can tell of it.

use std::{
    fmt::{Display, Write},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::Deserialize;
use weave_a2a::{SpanId, TaskState, TraceContext};
use weave_client::ApprovalAnswer;
use weave_guard::observe::{Decision, Observers, Span, TaskEvent, TraceScope};
use weave_id::SpiffeId;
use weave_tasks::{StateWatcher, log::Head};

const FORMAT: &str = "1";
const NO_SPAN: &str = "-";
const USUAL_LABEL_BYTES: usize = 128;

/// The spans that led to a task.
#[derive(Clone, Copy)]
pub(super) struct Lineage {
    request: SpanId,
    caller: Option<SpanId>,
}

impl Lineage {
    pub(super) fn of(request: &TraceScope) -> Self {
        Self { request: request.trace.span_id(), caller: request.parent }
    }

    /// Words with a space between: the format, the task's span, its parent, that one's parent, the time in
    /// microseconds, and the chain.
    pub(super) fn label(self, task: &TraceContext, chain: &[SpiffeId]) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let (now, mut label) = (now as u64, String::with_capacity(USUAL_LABEL_BYTES));
        let caller = self.caller.as_ref().map_or(&NO_SPAN as &dyn Display, |span| span);
        write!(label, "{FORMAT} {} {} {caller} {now}", task.traceparent(), self.request).ok();
        for id in chain {
            write!(label, " {id}").ok();
        }
        label
    }
}

/// The `tracing` span for everything that is done for a task.
pub(super) fn log_span(agent: &SpiffeId, head: &Head) -> tracing::Span {
    let traceparent = words(head).and_then(|mut words| words.next());
    let field = |place| traceparent?.split('-').nth(place);
    tracing::info_span!(
        target: "weave_agent",
        // A task outlives the request that starts it.
        parent: None,
        "task",
        agent = agent.as_str(),
        task_id = head.id().as_str(),
        action = head.action(),
        trace_id = field(1),
        span_id = field(2),
    )
}

/// Tells the observers of each state that a task is saved in.
pub(super) struct TaskEvents(pub(super) Arc<Observers>);

impl StateWatcher for TaskEvents {
    fn saved(&self, head: &Head, before: Option<TaskState>) {
        let Ok(owner) = head.owner().parse::<weave_guard::Owner>() else { return };
        let (span, caller_span_id, chain) = read_label(head).unwrap_or_else(|| {
            (TraceScope::of_task(None, head.id()).span(SystemTime::now()), None, Vec::new())
        });
        let ending = |answer| match answer {
            Some(answer) => ApprovalAnswer::deserialize(answer).ok().map(|answer| answer.decision()),
            None => Some(Decision::Expired),
        };
        let approvals: Vec<_> = head.closed_approvals().filter_map(ending).collect();
        let event = TaskEvent {
            agent: self.0.agent(),
            caller: owner.caller(),
            user: owner.user(),
            chain: &chain,
            capability: head.action(),
            task_id: head.id(),
            context_id: head.context(),
            state: head.state(),
            awaits_approval: head.awaits_approval(),
            approvals: &approvals,
            duration: span.started.elapsed().unwrap_or_default(),
            span,
            caller_span_id,
        };
        self.0.each(|observer| match (before, event.state.is_terminal()) {
            (None, false) => observer.task_began(&event),
            (None, true) => {
                observer.task_began(&TaskEvent { state: TaskState::Working, ..event });
                observer.task_ended(&event);
            }
            (Some(_), false) => observer.task_changed(&event),
            (Some(_), true) => observer.task_ended(&event),
        });
    }
}

fn words(head: &Head) -> Option<impl Iterator<Item = &str>> {
    let mut words = head.label()?.split(' ');
    (words.next() == Some(FORMAT)).then_some(words)
}

/// The task's span, its caller's, and its chain.
pub(super) fn read_label(head: &Head) -> Option<(Span, Option<SpanId>, Vec<SpiffeId>)> {
    let mut words = words(head)?;
    let trace = TraceContext::parse(words.next()?)?;
    let (parent_id, caller) = (SpanId::parse(words.next()?), SpanId::parse(words.next()?));
    let started = UNIX_EPOCH.checked_add(Duration::from_micros(words.next()?.parse().ok()?))?;
    let (trace_id, span_id) = (trace.trace_id(), trace.span_id());
    let span = Span { trace_id, span_id, parent_id, is_sampled: trace.is_sampled(), started };
    Some((span, caller, words.filter_map(|id| id.parse().ok()).collect()))
}
