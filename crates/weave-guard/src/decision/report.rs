//! Asks an enforcer, and tells the observers and the quota of refusals what it said.

use std::time::{Instant, SystemTime};

use weave_a2a::{Error, SpanId, TraceContext};
use weave_authz::{Enforcer, Permit, PolicyInput, Refusal};

use super::{LiveDecision, quota, refused};
use crate::observe::{Decided, Span};

impl LiveDecision {
    /// Has `enforcer` decide `input` as a part of this call. It is for a second policy, such as that of handoffs.
    pub async fn check_with(&self, enforcer: &Enforcer, input: &PolicyInput) -> Result<Permit, Error> {
        let (began, input) = (Instant::now(), quota::marked(input));
        let can_wait = self.demands.is_some() || input.is_for_listing();
        let decision = enforcer.check_with_demands(&input, self.level, can_wait).await;
        if let (Ok(permit), Some(all)) = (&decision, &self.demands) {
            for demand in permit.demands() {
                let mut all = all.lock();
                if !all.contains(demand) {
                    all.push(demand.clone());
                }
            }
        }
        self.report(input, decision.as_ref(), began);
        decision.map_err(refused)
    }

    /// Audits a refusal that is not policy's, and gives what the caller is told.
    pub async fn refuse(&self, reason: &str) -> Error {
        Box::pin(self.refuse_input(&self.input, reason)).await
    }

    pub(super) async fn refuse_input(&self, input: &PolicyInput, reason: &str) -> Error {
        let (began, input) = (Instant::now(), quota::marked(input));
        let refusal = self.policy.enforcer().refuse(&input, self.level, reason).await;
        self.report(input, Err(&refusal), began);
        refused(refusal)
    }

    pub(super) async fn postpone(&self, input: &PolicyInput, reason: &str) -> Error {
        let (began, input) = (Instant::now(), quota::marked(input));
        let refusal = self.policy.enforcer().postpone(&input, self.level, reason).await;
        self.report(input, Err(&refusal), began);
        refused(refusal)
    }

    fn report(&self, input: PolicyInput, decision: Result<&Permit, &Refusal>, began: Instant) {
        if let Some(observers) = self.policy.observers().filter(|_| !input.is_for_listing()) {
            let (scope, duration) = (self.scope.as_deref(), began.elapsed());
            let noted = scope.and_then(|scope| scope.capability.get());
            let event = Decided {
                agent: observers.agent(),
                direction: input.direction(),
                caller: input.caller(),
                user: input.user(),
                callee: input.callee(),
                operation: input.operation(),
                capability: input.action(),
                is_known: self.is_action_known
                    || input.action() == input.operation()
                    || noted.is_some_and(|name| **name == *input.action()),
                allowed: decision.is_ok(),
                refusal: decision.err().map(Refusal::kind),
                reason: decision.map_or_else(Refusal::reason, Permit::reason),
                decision_id: decision.map_or_else(Refusal::decision_id, Permit::decision_id),
                duration,
                task_id: scope.and_then(|scope| scope.task.get()),
                span: Span {
                    trace_id: scope
                        .map_or_else(|| TraceContext::generate().trace_id(), |it| it.trace.trace_id()),
                    span_id: SpanId::generate(),
                    parent_id: scope.map(|scope| scope.trace.span_id()),
                    is_sampled: scope.is_some_and(|scope| scope.trace.is_sampled()),
                    started: SystemTime::now() - duration,
                },
            };
            observers.each(|observer| observer.decided(&event));
        }
        quota::note(self.policy.enforcer().audit(), input, decision);
    }
}
