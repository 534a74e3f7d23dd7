//! The request, call or task that work belongs to.

use std::{
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use tokio::task::futures::TaskLocalFuture;
use weave_a2a::{Request, SpanId, TaskId, TraceContext};

use super::{Observers, Span};

tokio::task_local! {
    static CURRENT: Arc<TraceScope>;
}

/// One span, and what has become known of it.
pub struct TraceScope {
    /// The span.
    pub trace: TraceContext,
    /// The span that led to it.
    pub parent: Option<SpanId>,
    pub(crate) task: OnceLock<TaskId>,
    pub(crate) capability: OnceLock<Arc<str>>,
}

impl TraceScope {
    /// A span for `request`: under `parent`, or else the first of a new trace.
    pub fn of_request(
        request: &Request,
        parent: Option<&TraceContext>,
        observers: Option<&Observers>,
    ) -> Arc<Self> {
        let trace = parent.map_or_else(TraceContext::generate, TraceContext::child);
        // Card fetches, health checks and heartbeats would bury the traces that someone wants to see.
        let is_chore = parent.is_none() && matches!(request, Request::GetAgentCard | Request::Custom(_));
        let is_sampled = !is_chore && observers.is_none_or(|observers| observers.sample(trace.trace_id()));
        Self::new(if is_sampled { trace } else { trace.unsampled() }, parent.map(TraceContext::span_id))
    }

    /// A span under `parent`, and of its task.
    pub fn within(parent: Option<&Self>) -> Arc<Self> {
        let trace =
            parent.map_or_else(|| TraceContext::generate().unsampled(), |parent| parent.trace.child());
        let scope = Self::new(trace, parent.map(|parent| parent.trace.span_id()));
        if let Some(task) = parent.and_then(|parent| parent.task.get()) {
            scope.note_task(task);
        }
        scope
    }

    /// The span of a task. One with no trace belongs to none that is exported.
    pub fn of_task(trace: Option<TraceContext>, task: &TaskId) -> Arc<Self> {
        let scope = Self::new(trace.unwrap_or_else(|| TraceContext::generate().unsampled()), None);
        scope.note_task(task);
        scope
    }

    /// The scope of the work that is being polled.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Makes this the current scope while `work` is polled.
    pub fn around<F: Future>(self: Arc<Self>, work: F) -> TaskLocalFuture<Arc<Self>, F> {
        CURRENT.scope(self, work)
    }

    /// Names the task of ours that the work is about.
    pub fn note_task(&self, task: &TaskId) {
        self.task.get_or_init(|| task.clone());
    }

    /// Names the capability. It becomes a label of metrics, so it must not be a remote caller's invention.
    pub fn note_capability(&self, capability: &Arc<str>) {
        self.capability.get_or_init(|| capability.clone());
    }

    /// Its place in the trace, for an event.
    pub fn span(&self, started: SystemTime) -> Span {
        let (trace_id, span_id) = (self.trace.trace_id(), self.trace.span_id());
        Span { trace_id, span_id, parent_id: self.parent, is_sampled: self.trace.is_sampled(), started }
    }

    fn new(trace: TraceContext, parent: Option<SpanId>) -> Arc<Self> {
        Arc::new(Self { trace, parent, task: OnceLock::new(), capability: OnceLock::new() })
    }
}
