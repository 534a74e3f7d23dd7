//! For whom a call is made and within what, and the chain that says so.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;
use weave_a2a::{Error, ErrorKind};
use weave_guard::{
    Subject,
    chain::{Behalf, CAPABILITY_REFUSAL, DEPTH_REFUSAL, Delegation, NextLink, Rights, SignedIn},
    observe::TraceScope,
};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_tasks::Child;

use super::cancel::abridged;
use crate::{ParentTask, WithheldCall, children::ChildOrigin};

/// After a restart, policy sees only the smallest members of a larger input on the task's later operations.
const MAX_KEPT_ARGUMENT_BYTES: usize = 16 << 10;

/// For whom calls are made, and within what. The default is for ourselves.
#[derive(Clone, Default)]
pub(crate) struct CallOptions {
    pub(crate) parent_task: Option<Arc<ParentTask>>,
    /// The person for whom a gateway calls.
    pub(crate) signed_in: Option<SignedIn>,
    pub(crate) narrowed_to: Rights,
    /// The same for every link of one call.
    pub(crate) purse: Option<String>,
    /// What the task has set aside for the call.
    pub(crate) share: Option<Arc<crate::budget::Share>>,
    /// Whether whoever makes the call answers requests for a renewal, and not the guard.
    pub(crate) renews_by_itself: bool,
    /// Whether whoever makes the call waits for the approvals that policy demands, and not the guard.
    pub(crate) waits_by_itself: bool,
    /// Ends the guard's wait for those approvals. The send then fails as one that needs them.
    pub(crate) give_up: Option<CancellationToken>,
    /// The call as it was approved, each time that it was.
    pub(crate) approved: Vec<WithheldCall>,
    /// Whether a replay of the task will not make the call again, and so must find no step of it.
    pub(crate) is_unjournaled: bool,
    /// What the task that a send starts is stored as, to be canceled with its parent.
    pub(crate) child: Option<Arc<Child>>,
    /// What the task that the call is about was started for, should the guard no longer remember it.
    pub(crate) subject: Option<Subject>,
    pub(crate) handoff: Option<Arc<crate::handoff::HandoffRequest>>,
}

impl CallOptions {
    /// For what `parent_task` does outside its journal.
    pub(super) fn unjournaled(parent_task: Option<Arc<ParentTask>>) -> Self {
        Self { parent_task, is_unjournaled: true, ..Self::default() }
    }

    /// The task that the call is made for, or else whatever is being served or run here.
    pub(crate) fn scope(&self) -> Option<Arc<TraceScope>> {
        self.parent_task.as_ref().map(|parent_task| parent_task.scope.clone()).or_else(TraceScope::current)
    }

    /// What the callee will learn, and so what our own policy is shown.
    pub(crate) fn behalf(&self, own_id: &SpiffeId) -> Behalf {
        match &self.parent_task {
            Some(task) => task.delegation.onward_behalf(&task.caller, own_id),
            None => Behalf { user: self.signed_in.as_ref().map(|it| it.user.clone()), ..Behalf::default() },
        }
    }

    /// What the next hop gets, or why there can be none. A callee that knows no chains cannot check this for us.
    pub(crate) fn rights(&self, capability: Option<&str>) -> Result<Rights, &'static str> {
        let mut rights = match &self.parent_task {
            Some(parent_task) => {
                parent_task.delegation.rights.onward().ok_or(DEPTH_REFUSAL)?.within(&self.narrowed_to)
            }
            None => self.narrowed_to.clone(),
        };
        // Children share their parent's budget, so each has only what was set aside for it.
        rights.budget = rights.budget.map(|most| most.min(self.narrowed_to.budget.unwrap_or(0)));
        if capability.is_some_and(|capability| !rights.allows(capability)) {
            return Err(CAPABILITY_REFUSAL);
        }
        Ok(rights)
    }

    /// What is kept of a send about `subject` that starts a task.
    pub(super) fn origin_of(&self, subject: &Subject) -> ChildOrigin {
        ChildOrigin {
            action: subject.action.to_string(),
            arguments: abridged(&subject.arguments, MAX_KEPT_ARGUMENT_BYTES),
            budget: self.narrowed_to.budget,
            purse: self.purse.clone().unwrap_or_default(),
            rights: self.rights(None).ok(),
        }
    }

    /// Waits until the delegation is fresh, whether or not the callee will see it.
    pub(crate) async fn confirm(&self) -> Result<Option<Delegation>, Error> {
        self.confirm_without(None).await
    }

    /// The same, and a chain that begins with `spent_link` counts as expired.
    pub(super) async fn confirm_without(
        &self,
        spent_link: Option<&str>,
    ) -> Result<Option<Delegation>, Error> {
        let Some(parent_task) = &self.parent_task else { return Ok(None) };
        let lapsed = |error| {
            Error::new(ErrorKind::Unauthenticated, "the delegation chain expired and was not renewed")
                .with_source(error)
        };
        let step = if self.is_unjournaled {
            parent_task.unjournaled_step().await
        } else {
            parent_task.run.step("renewal")
        };
        parent_task.fresh_without(&step, spent_link).await.map(Some).map_err(lapsed)
    }

    /// The chain for one request: that of `delegation`, and a new link of ours.
    pub(crate) fn chain(
        &self,
        delegation: Option<Delegation>,
        identity: &Identity,
        callee: &SpiffeId,
        rights: Rights,
        request: String,
    ) -> Result<Value, Error> {
        let acting_for = self.parent_task.as_ref().map(|task| &task.caller).zip(delegation);
        let signed_in = self.signed_in.as_ref();
        NextLink { acting_for, signed_in, callee, rights, purse: self.purse.clone(), request }
            .sign(identity)
            .map_err(|error| {
                Error::new(
                    ErrorKind::Unreachable,
                    format!("cannot call {callee} without an identity: {error}"),
                )
            })
    }
}
