//! Ties decisions to their trace, and tells the observers of them.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use weave_a2a::{SpanId, TraceContext};
use weave_authz::{AuditLevel, Enforcer, Permit, PolicyInput, Refusal};

use super::{Decided, Observers, Scope, Span};
use crate::audit::quota;

/// The only way in which a guard reaches an enforcer.
pub(crate) struct Witness {
    pub(crate) observers: Option<Arc<Observers>>,
    /// Kept, since a stream is decided again long after its request's scope was left.
    pub(crate) scope: Option<Arc<Scope>>,
    /// Whether the action is known to be no remote caller's invention.
    pub(crate) is_known: bool,
}

impl Witness {
    /// Gives the audit record its trace.
    pub(crate) fn mark(&self, input: PolicyInput) -> PolicyInput {
        let Some(scope) = &self.scope else { return input };
        input.with_trace(scope.trace.trace_id().to_bytes(), scope.trace.span_id().to_bytes())
    }

    pub(crate) async fn check(
        &self,
        enforcer: &Enforcer,
        input: &PolicyInput,
        level: AuditLevel,
    ) -> Result<Permit, Refusal> {
        // The yields let a busy worker decide its calls together, while the interpreter is in the processor's cache.
        tokio::task::yield_now().await;
        let began = self.observers.as_ref().map(|_| Instant::now());
        let input = quota::marked(input);
        let decision = enforcer.check(&input, level).await;
        self.tell(&input, decision.as_ref(), began.map(|began| began.elapsed()).unwrap_or_default());
        quota::note(enforcer.audit(), input, decision.as_ref());
        tokio::task::yield_now().await;
        decision
    }

    pub(crate) async fn refuse(
        &self,
        enforcer: &Enforcer,
        input: &PolicyInput,
        level: AuditLevel,
        reason: &str,
    ) -> Refusal {
        let (began, input) = (Instant::now(), quota::marked(input));
        let refusal = enforcer.refuse(&input, level, reason).await;
        self.tell(&input, Err(&refusal), began.elapsed());
        quota::note(enforcer.audit(), input, Err(&refusal));
        refusal
    }

    pub(crate) async fn postpone(
        &self,
        enforcer: &Enforcer,
        input: &PolicyInput,
        level: AuditLevel,
        reason: &str,
    ) -> Refusal {
        let refusal = enforcer.postpone(input, level, reason).await;
        self.tell(input, Err(&refusal), Duration::ZERO);
        refusal
    }

    fn tell(&self, input: &PolicyInput, decision: Result<&Permit, &Refusal>, duration: Duration) {
        let Some(observers) = self.observers.as_ref().filter(|_| !input.is_for_listing()) else { return };
        let scope = self.scope.as_deref();
        let noted = scope.and_then(|scope| scope.capability.get());
        let event = Decided {
            agent: &observers.agent,
            direction: input.direction(),
            caller: input.caller(),
            callee: input.callee(),
            operation: input.operation(),
            capability: input.action(),
            is_known: self.is_known
                || input.action() == input.operation()
                || noted.is_some_and(|name| **name == *input.action()),
            allowed: decision.is_ok(),
            refusal: decision.err().map(Refusal::kind),
            reason: decision.map_or_else(Refusal::reason, Permit::reason),
            decision_id: decision.map_or_else(Refusal::decision_id, Permit::decision_id),
            duration,
            task_id: scope.and_then(|scope| scope.task.get()),
            span: Span {
                trace_id: scope.map_or_else(|| TraceContext::generate().trace_id(), |it| it.trace.trace_id()),
                span_id: SpanId::generate(),
                parent_id: scope.map(|scope| scope.trace.span_id()),
                is_sampled: scope.is_some_and(|scope| scope.trace.is_sampled()),
                started: SystemTime::now() - duration,
            },
        };
        observers.each(|observer| observer.decided(&event));
    }
}
