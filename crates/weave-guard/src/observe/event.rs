//! What an [`Observer`](super::Observer) is told. No event holds a payload.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use weave_a2a::{ContextId, Error, ErrorKind, SpanId, TaskId, TaskState, TraceId};
use weave_authz::{Direction, RefusalKind};
use weave_id::{SpiffeId, User};

/// An event's place in its trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// The trace. A caller may choose it, so it proves nothing.
    pub trace_id: TraceId,
    /// This span.
    pub span_id: SpanId,
    /// The span that led to it, unless the trace starts here.
    pub parent_id: Option<SpanId>,
    /// Whether the trace is worth exporting.
    pub is_sampled: bool,
    /// When the span began.
    pub started: SystemTime,
}

/// How a request ended.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Outcome<'a> {
    /// With an answer. If that showed a task, this is the last state shown.
    Answered(Option<TaskState>),
    /// With an error, which may be a refusal.
    Failed(&'a Error),
    /// Whoever asked stopped waiting.
    Abandoned,
}

/// A decision of either guard. One that only chooses what a list shows is audited, and not told.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Decided<'a> {
    /// Who decided.
    pub agent: &'a SpiffeId,
    /// Which end of the call that is.
    pub direction: Direction,
    /// Who calls.
    pub caller: &'a SpiffeId,
    /// The person for whom it calls.
    pub user: Option<&'a User>,
    /// Who is called.
    pub callee: &'a SpiffeId,
    /// The method.
    pub operation: &'a str,
    /// The policy's `action`: the capability, or else the operation.
    pub capability: &'a str,
    /// False if `capability` is a remote caller's text that names nothing of ours.
    pub is_known: bool,
    /// Whether the operation may go ahead.
    pub allowed: bool,
    /// In which way it was refused.
    pub refusal: Option<RefusalKind>,
    /// The policy's stated reason, or else a fixed phrase.
    pub reason: &'a str,
    /// The key of the decision in the audit log.
    pub decision_id: &'a str,
    /// How long deciding and auditing took.
    pub duration: Duration,
    /// Our task that the request is about, or that makes the call.
    pub task_id: Option<&'a TaskId>,
    /// A child of the span of the request, the call or the task.
    pub span: Span,
}

/// A request that has come in.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RequestBegan<'a> {
    /// Who serves it.
    pub agent: &'a SpiffeId,
    /// Who asks.
    pub caller: &'a SpiffeId,
    /// The method.
    pub operation: &'static str,
}

/// A request that came in, and is over.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RequestEnded<'a> {
    /// Who served it.
    pub agent: &'a SpiffeId,
    /// Who asked.
    pub caller: &'a SpiffeId,
    /// The method.
    pub operation: &'static str,
    /// The capability that it concerned, if that is one of ours.
    pub capability: Option<&'a str>,
    /// The task that it was about, or that its answer showed.
    pub task_id: Option<&'a TaskId>,
    /// How it ended.
    pub outcome: Outcome<'a>,
    /// How long it was open.
    pub duration: Duration,
    /// A child of the caller's span.
    pub span: Span,
}

/// A task, as it has just been saved.
#[derive(Debug, Clone, Copy)]
pub struct TaskEvent<'a> {
    /// Who does it.
    pub agent: &'a SpiffeId,
    /// Who started it.
    pub caller: &'a SpiffeId,
    /// On whose behalf, origin first.
    pub chain: &'a [SpiffeId],
    /// The person for whom it runs, with only an issuer and a subject.
    pub user: Option<&'a User>,
    /// What it runs.
    pub capability: &'a str,
    /// The task.
    pub task_id: &'a TaskId,
    /// Its conversation, which its caller may choose.
    pub context_id: &'a ContextId,
    /// Its state.
    pub state: TaskState,
    /// Whether a person has yet to decide a request of its.
    pub awaits_approval: bool,
    /// How its approval requests have ended so far. The event of a task's end no longer has them.
    pub approvals: &'a [Decision],
    /// Its age, waits and restarts included.
    pub duration: Duration,
    /// A child of the span of the request that started it. It is the same in each of the task's events.
    pub span: Span,
    /// The parent of that request's span: the caller's call.
    pub caller_span_id: Option<SpanId>,
}

/// The ways in which an approval request ends. It is shown and serialized in snake case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// The action may go ahead.
    Approved,
    /// It may not.
    Rejected,
    /// Not as it is; the feedback says what to change.
    ChangesRequested,
    /// Nobody decided in time, and now nobody can.
    Expired,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An approver's answer, as it has just been saved.
#[derive(Debug, Clone, Copy)]
pub struct ApprovalDecided<'a> {
    /// The [policy decision](Decided::decision_id) that let the approver answer.
    pub decision_id: &'a str,
    /// The task that asked.
    pub task_id: &'a TaskId,
    /// That task's trace, if it is known.
    pub trace_id: Option<TraceId>,
    /// The answer.
    pub answer: Decision,
}

/// A request to another agent, before our own policy has seen it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct CallBegan<'a> {
    /// Who asks.
    pub agent: &'a SpiffeId,
    /// Who is asked.
    pub callee: &'a SpiffeId,
    /// The method.
    pub operation: &'static str,
    /// The capability that the message names. Behind a proxy, it is the plain client's text.
    pub capability: Option<&'a str>,
    /// Our task that makes the call.
    pub task_id: Option<&'a TaskId>,
    /// The same as at its end.
    pub span: Span,
}

/// A request to another agent that is over. Following one task there may take several.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct CallEnded<'a> {
    /// Who asked.
    pub agent: &'a SpiffeId,
    /// Who was asked.
    pub callee: &'a SpiffeId,
    /// The method.
    pub operation: &'static str,
    /// The capability that it concerned. Behind a proxy, it is the plain client's text.
    pub capability: Option<&'a str>,
    /// Our task that made the call.
    pub task_id: Option<&'a TaskId>,
    /// The callee's task, as the callee names it.
    pub callee_task_id: Option<&'a TaskId>,
    /// How it ended.
    pub outcome: Outcome<'a>,
    /// How long it was open.
    pub duration: Duration,
    /// A child of our task's span. The callee is told of it.
    pub span: Span,
}

impl Outcome<'_> {
    /// `ok`, `denied`, `rate_limited`, `error` or `abandoned`. An answer that shows a failed task is `ok`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Answered(_) => "ok",
            Self::Failed(error) if error.kind() == ErrorKind::PermissionDenied => "denied",
            Self::Failed(error) if error.kind() == ErrorKind::RateLimited => "rate_limited",
            Self::Failed(_) => "error",
            Self::Abandoned => "abandoned",
        }
    }
}
