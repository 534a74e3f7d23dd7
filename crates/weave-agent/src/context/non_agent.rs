//! What another crate needs to put its own kind of call behind the outbound guard.

use tokio_util::sync::CancellationToken;
use weave_client::{CallError, Ledger, NonAgentCall, Requester, WithheldCall};

use super::Context;
use crate::Result;

impl Context {
    /// Runs `work` if outbound policy allows `call`, and drops it when policy stops allowing it. The decision is
    /// audited and the call is traced. Nothing is journaled, so a durable capability puts it in a [`step`](Self::step).
    pub async fn guarded<T, E>(
        &self,
        call: &NonAgentCall,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Result<T, E>, CallError> {
        self.0.services.outbound.guard_non_agent(self.parent_task(), call, work).await
    }

    /// Waits for the approvals of a call that [needs them](CallError::NeedsApproval), which can then be
    /// [made again](NonAgentCall::after_approval). The inner error says that one was not given.
    ///
    /// It is a step of that name. Outside any other step, a durable task holds nothing while it waits.
    pub async fn await_approval_of(&self, name: &str, call: &WithheldCall) -> Result<Result<(), String>> {
        let step = self.0.run.step(&format!("wait for approval of {name}"));
        if let Some(answer) = step.recorded().await {
            return Ok(answer);
        }
        let answer = self.parent_task().await_approval(&step, call).await?;
        Ok(step.record(answer.map_err(|refusal| refusal.to_string())).await?)
    }

    /// Whether [`guarded`](Self::guarded) would run `call` now, or might with other arguments. The decision is audited.
    pub async fn could_permit(&self, call: &NonAgentCall) -> Result<bool, CallError> {
        self.0.services.outbound.could_permit_non_agent(self.parent_task(), call).await
    }

    /// Finds out whether `call` would be refused, before something is spent on it. A refusal is audited as an attempt.
    pub async fn rehearse(&self, call: &NonAgentCall) -> Result<(), CallError> {
        self.0.services.outbound.precheck_non_agent(self.parent_task(), call).await
    }

    /// Audits `call` as denied for `reason`, without asking policy.
    pub async fn refuse(&self, call: &NonAgentCall, reason: &str) -> CallError {
        self.0.services.outbound.refuse_non_agent(self.parent_task(), call, reason).await
    }

    /// The task, for code that also serves programs outside this process. Nothing done with it is journaled.
    pub fn requester(&self) -> Requester {
        let services = &self.0.services;
        // The capability's future is dropped when the task ends, so nothing needs to be told.
        Requester::new(services.outbound.clone(), services.records.clone())
            .for_task(self.parent_task(), CancellationToken::new())
    }

    /// The value of that type which the agent was [given](crate::AgentBuilder::provide), if any.
    pub fn provided<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.services.provided.get()
    }

    /// The agent's ledger, for accounts of its own. The task's budget is reached through [`reserve`](Self::reserve).
    pub fn ledger(&self) -> &Ledger {
        &self.0.services.ledger
    }
}
