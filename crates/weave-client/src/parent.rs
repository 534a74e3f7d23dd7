//! The task on whose behalf calls are made.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use weave_a2a::{Error, Message, Timestamp};
use weave_guard::{
    chain::{Delegation, about_renewal_without},
    observe::TraceScope,
};
use weave_id::SpiffeId;
use weave_tasks::{NeededApproval, Run, RunError, Step, WaitingWork};

use crate::{
    CallError, WithheldCall,
    budget::{Account, BudgetError, Ledger, Portion, Share},
    children::{Children, OwnedChildren},
};

/// A chain with less time left might expire on its way.
const MARGIN: Duration = Duration::from_secs(1);

/// A task that calls others for its caller.
pub struct ParentTask {
    /// Where its calls are recorded.
    pub run: Run,
    /// Who started it.
    pub caller: SpiffeId,
    /// What that caller let it pass on.
    pub delegation: Delegation,
    /// Where its budget is kept.
    pub ledger: Ledger,
    /// Where it is kept whose its children are.
    pub children: Children,
    /// Its span.
    pub scope: Arc<TraceScope>,
    /// Writes the approval requests of its calls.
    pub requests: Arc<dyn RequestWriter>,
}

/// Turns a policy's demands into a task's approval requests.
pub trait RequestWriter: Send + Sync {
    /// A request for each of the call's demands, or why there can be none.
    fn requests_for(&self, task: &ParentTask, call: &WithheldCall) -> Result<Vec<NeededApproval>, String>;
}

impl ParentTask {
    /// The account of its budget, if it was given one.
    pub fn account(&self) -> Option<Account> {
        let limit = self.delegation.rights.budget?;
        Some(Account::task(self.run.task_id(), limit.into()).closing_after(self.delegation.expires_at))
    }

    /// Every account that its spending is charged to.
    pub fn accounts(&self) -> impl Iterator<Item = Account> {
        self.account().into_iter().chain(self.delegation.purses.iter().map(Account::purse))
    }

    /// The tasks at `peer` that were started for the same caller and chain as this one.
    pub fn children_at(&self, peer: &SpiffeId) -> OwnedChildren {
        self.children.of_task(peer, &self.run, &self.caller, &self.delegation.behalf)
    }

    /// Waits until each of the call's demands is met. `step` may park the task meanwhile; a later run must come here
    /// with the same step. The inner error says that an approval was not given.
    pub async fn await_approval(
        &self,
        step: &Step,
        call: &WithheldCall,
    ) -> Result<Result<(), CallError>, RunError> {
        let work = WaitingWork { name: &step.idempotency_key(), user: None };
        Ok(self.await_demands(step, work, call, Duration::MAX).await?.map(drop).map_err(Into::into))
    }

    /// Gives when the first request was made. No request stays open for longer than `patience`.
    pub(crate) async fn await_demands(
        &self,
        step: &Step,
        work: WaitingWork<'_>,
        call: &WithheldCall,
        patience: Duration,
    ) -> Result<Result<Option<Timestamp>, Error>, RunError> {
        let mut needed = match self.requests.requests_for(self, call) {
            Ok(needed) => needed,
            Err(problem) => return Ok(Err(call.refused(&problem))),
        };
        needed.iter_mut().for_each(|request| request.expires_in = request.expires_in.min(patience));
        let clearance = step.await_approvals(work, &needed).await?;
        Ok(clearance.refusal.map_or(Ok(clearance.asked_at), |refusal| Err(call.refused(&refusal))))
    }

    /// Sets a child's budget aside, unless the task has none.
    pub(crate) async fn set_aside(
        &self,
        key: &str,
        portion: Portion,
    ) -> Result<Option<Arc<Share>>, BudgetError> {
        let Some(account) = self.account() else { return Ok(None) };
        self.ledger.set_aside(account, key, portion).await.map(Some)
    }

    /// Whether the delegation that it began with needs no renewal.
    pub(crate) fn is_fresh(&self) -> bool {
        self.delegation.expires_at.remaining() > MARGIN
    }

    /// The delegation, which the caller is asked to renew if it has expired.
    pub(crate) async fn fresh(&self, step: &Step) -> Result<Delegation, RunError> {
        self.fresh_without(step, None).await
    }

    /// The same, and a chain that begins with `spent_link` counts as expired.
    pub(crate) async fn fresh_without(
        &self,
        step: &Step,
        spent_link: Option<&str>,
    ) -> Result<Delegation, RunError> {
        let is_spent =
            |chain: &Delegation| spent_link.is_some() && chain.first_link().as_deref() == spent_link;
        if self.is_fresh() && !is_spent(&self.delegation) {
            return Ok(self.delegation.clone());
        }
        let request = Message::agent(match self.delegation.behalf.user {
            Some(_) => {
                "The sign-in that began this task has expired. Read the task with a new one, and it goes on."
            }
            None => "The delegation chain has expired. Send a message to this task to renew it.",
        });
        let will_do = |renewal: &Value| !Delegation::deserialize(renewal).is_ok_and(|chain| is_spent(&chain));
        let renewal = step.await_renewal(MARGIN, will_do, about_renewal_without(request, spent_link)).await?;
        serde_json::from_value(renewal).map_err(RunError::Unrecordable)
    }

    /// A step that leaves nothing in the journal, as none does that is taken within another.
    pub(crate) async fn unjournaled_step(&self) -> Step {
        self.run.step("unjournaled").perform(async { self.run.step("within") }).await
    }
}
