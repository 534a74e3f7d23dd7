//! What an agent does, as it does it: the seam for metrics, traces and call records.
//!
//! Every event has a place in a trace, whether or not anything exports it:
//!
//! ```text
//! the caller's task -> its call -> the callee's request -> the callee's task -> ...
//!                      |           |
//!                      decision    decision
//! ```

mod event;
mod exchange;
mod scope;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

pub use weave_a2a::{SpanId, TraceId};
use weave_id::SpiffeId;

pub use self::event::{
    ApprovalDecided, CallBegan, CallEnded, Decided, Decision, Outcome, RequestBegan, RequestEnded, Span,
    TaskEvent,
};
pub use self::{exchange::Exchange, scope::TraceScope};

/// Is told what an agent does. Add one with `AgentBuilder::observer`.
///
/// Methods are called on the call path, so they must not block. A panic in one is logged, and changes nothing else.
pub trait Observer: Send + Sync + 'static {
    /// Whether a trace stays marked as sampled, here and at the agents that are called from here. Events come
    /// either way.
    fn samples(&self, _trace: TraceId) -> bool {
        true
    }

    /// A guard has decided, and the decision is audited.
    fn decided(&self, _event: &Decided<'_>) {}

    /// A request has reached the inbound guard. One [`request_ended`](Self::request_ended) follows.
    fn request_began(&self, _event: &RequestBegan<'_>) {}

    /// A request was answered, refused or given up. For a stream, this comes at its end.
    fn request_ended(&self, _event: &RequestEnded<'_>) {}

    /// A new task is saved.
    fn task_began(&self, _event: &TaskEvent<'_>) {}

    /// A task's new state is saved, and is not its last.
    fn task_changed(&self, _event: &TaskEvent<'_>) {}

    /// A task's last state is saved. Another process may have seen it begin.
    fn task_ended(&self, _event: &TaskEvent<'_>) {}

    /// An approver's answer is saved.
    fn approval_decided(&self, _event: &ApprovalDecided<'_>) {}

    /// A request to another agent has reached the outbound guard. One [`call_ended`](Self::call_ended) follows.
    fn call_began(&self, _event: &CallBegan<'_>) {}

    /// A request to another agent was answered, refused or given up. For a stream, this comes at its end.
    fn call_ended(&self, _event: &CallEnded<'_>) {}
}

impl fmt::Debug for dyn Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observer")
    }
}

/// The observers of one agent, of which there is at least one.
pub struct Observers {
    pub(crate) agent: SpiffeId,
    all: Vec<Arc<dyn Observer>>,
}

impl Observers {
    pub(crate) fn new(agent: &SpiffeId, all: Vec<Arc<dyn Observer>>) -> Option<Arc<Self>> {
        (!all.is_empty()).then(|| Arc::new(Self { agent: agent.clone(), all }))
    }

    /// The agent that is observed.
    pub fn agent(&self) -> &SpiffeId {
        &self.agent
    }

    /// Tells each observer. One that panics does not keep the news from the next.
    pub fn each(&self, mut tell: impl FnMut(&dyn Observer)) {
        for observer in &self.all {
            if catch_unwind(AssertUnwindSafe(|| tell(&**observer))).is_err() {
                tracing::error!("an observer panicked");
            }
        }
    }

    fn sample(&self, trace: TraceId) -> bool {
        let mut is_sampled = true;
        self.each(|observer| is_sampled &= observer.samples(trace));
        is_sampled
    }
}
