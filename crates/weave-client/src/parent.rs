//! The task on whose behalf calls are made.

use std::{sync::Arc, time::Duration};

use weave_a2a::Message;
use weave_guard::{
    chain::{Delegation, about_renewal},
    observe::TraceScope,
};
use weave_id::SpiffeId;
use weave_tasks::{Run, RunError, Step};

use crate::{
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
}

impl ParentTask {
    /// The account of its budget, if it was given one.
    pub fn account(&self) -> Option<Account> {
        let limit = self.delegation.rights.budget?;
        Some(Account::task(self.run.task_id(), limit.into()).closing_after(self.delegation.expires_at))
    }

    /// The tasks at `peer` that were started for the same caller and chain as this one.
    pub fn children_at(&self, peer: &SpiffeId) -> OwnedChildren {
        self.children.of_task(peer, &self.run, &self.caller, &self.delegation.behalf)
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

    /// The delegation, which the caller is asked to renew if it has expired.
    pub(crate) async fn fresh(&self, step: &Step) -> Result<Delegation, RunError> {
        if self.delegation.expires_at.remaining() > MARGIN {
            return Ok(self.delegation.clone());
        }
        let request = about_renewal(Message::agent(
            "The delegation chain has expired. Send a message to this task to renew it.",
        ));
        serde_json::from_value(step.await_renewal(MARGIN, request).await?).map_err(RunError::Unrecordable)
    }

    /// A step that leaves nothing in the journal, as none does that is taken within another.
    pub(crate) async fn unjournaled_step(&self) -> Step {
        self.run.step("unjournaled").perform(async { self.run.step("within") }).await
    }
}
