//! A task's place in its trace. It is kept in the task's head, so that any process that writes there can tell of it.

use std::{
    fmt::Write,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::Deserialize;
use weave_a2a::{SpanId, TaskState, TraceContext};
use weave_id::SpiffeId;
use weave_tasks::{StateWatcher, log::Head};

use super::{Observers, Scope, Span, TaskEvent};
use crate::{ApprovalAnswer, Decision};

const FORMAT: &str = "1";
const NO_SPAN: &str = "-";

/// The spans that led to a task.
#[derive(Clone, Copy)]
pub(crate) struct Lineage {
    request: SpanId,
    caller: Option<SpanId>,
}

impl Lineage {
    pub(crate) fn of(request: &Scope) -> Self {
        Self { request: request.trace.span_id(), caller: request.parent }
    }

    /// Words with a space between: the format, the task's span, its parent, that one's parent, the time in
    /// microseconds, and the chain.
    pub(crate) fn label(self, task: &TraceContext, chain: &[SpiffeId]) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let caller = self.caller.map_or_else(|| NO_SPAN.to_owned(), |span| span.to_string());
        let mut label = format!("{FORMAT} {} {} {caller} {now}", task.traceparent(), self.request);
        for id in chain {
            write!(label, " {id}").ok();
        }
        label
    }
}

/// The `tracing` span for everything that is done for a task.
pub(crate) fn log_span(agent: &SpiffeId, head: &Head) -> tracing::Span {
    let trace = || TraceContext::parse(words(head)?.next()?);
    tracing::info_span!(
        target: "weave_agent",
        "task",
        %agent,
        task_id = %head.id(),
        action = head.action(),
        trace_id = trace().map(|trace| tracing::field::display(trace.trace_id())),
        span_id = trace().map(|trace| tracing::field::display(trace.span_id())),
    )
}

impl StateWatcher for Observers {
    fn saved(&self, head: &Head, before: Option<TaskState>) {
        let Ok(caller) = head.owner().parse() else { return };
        let (span, caller_span_id, chain) = read_label(head)
            .unwrap_or_else(|| (Scope::of_task(None, head.id()).span(SystemTime::now()), None, Vec::new()));
        let ending = |answer| match answer {
            Some(answer) => ApprovalAnswer::deserialize(answer).ok().map(|answer| answer.decision()),
            None => Some(Decision::Expired),
        };
        let approvals: Vec<_> = head.closed_approvals().filter_map(ending).collect();
        let event = TaskEvent {
            agent: &self.agent,
            caller: &caller,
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
        self.each(|observer| match before {
            None => observer.task_began(&event),
            Some(_) if event.state.is_terminal() => observer.task_ended(&event),
            Some(_) => observer.task_changed(&event),
        });
    }
}

fn words(head: &Head) -> Option<impl Iterator<Item = &str>> {
    let mut words = head.label()?.split(' ');
    (words.next() == Some(FORMAT)).then_some(words)
}

fn read_label(head: &Head) -> Option<(Span, Option<SpanId>, Vec<SpiffeId>)> {
    let mut words = words(head)?;
    let trace = TraceContext::parse(words.next()?)?;
    let (parent_id, caller) = (SpanId::parse(words.next()?), SpanId::parse(words.next()?));
    let started = UNIX_EPOCH.checked_add(Duration::from_micros(words.next()?.parse().ok()?))?;
    let (trace_id, span_id) = (trace.trace_id(), trace.span_id());
    let span = Span { trace_id, span_id, parent_id, is_sampled: trace.is_sampled(), started };
    Some((span, caller, words.filter_map(|id| id.parse().ok()).collect()))
}
