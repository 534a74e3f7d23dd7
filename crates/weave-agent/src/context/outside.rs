//! What another crate needs to put its own kind of call behind the outbound guard.

use super::Context;
use crate::{CallError, Ledger, OutsideCall, delegation::Acting};

impl Context {
    /// Runs `work` if outbound policy allows `call`, and drops it when policy stops allowing it. The decision is
    /// audited and the call is traced. Nothing is journaled, so a durable capability puts it in a [`step`](Self::step).
    pub async fn guarded<T, E>(
        &self,
        call: &OutsideCall,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Result<T, E>, CallError> {
        self.0.services.outbound.guard_outside(&self.acting_unjournaled(), call, work).await
    }

    /// Whether [`guarded`](Self::guarded) would run `call` now, or might with other arguments. The decision is audited.
    #[doc(hidden)]
    pub async fn could_permit(&self, call: &OutsideCall) -> Result<bool, CallError> {
        self.0.services.outbound.could_permit_outside(&self.acting_unjournaled(), call).await
    }

    /// Finds out whether `call` would be refused, before something is spent on it. A refusal is audited as an attempt.
    #[doc(hidden)]
    pub async fn rehearse(&self, call: &OutsideCall) -> Result<(), CallError> {
        self.0.services.outbound.rehearse_outside(&self.acting_unjournaled(), call).await
    }

    /// Audits `call` as denied for `reason`, without asking policy.
    pub async fn refuse(&self, call: &OutsideCall, reason: &str) -> CallError {
        self.0.services.outbound.refuse_outside(&self.acting_unjournaled(), call, reason).await
    }

    /// The value of that type which the agent was [given](crate::AgentBuilder::provide), if any.
    pub fn provided<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.services.provided.get()
    }

    /// The agent's ledger, for accounts of its own. The task's budget is reached through [`reserve`](Self::reserve).
    pub fn ledger(&self) -> &Ledger {
        &self.0.services.ledger
    }

    pub(super) fn acting_unjournaled(&self) -> Acting {
        Acting { mandate: Some(self.mandate()), is_unjournaled: true, ..Acting::default() }
    }
}
