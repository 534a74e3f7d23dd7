//! The caller's side: keeping a task's delegation fresh, and adding our own link to it.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use weave_a2a::{Error, ErrorKind, Message, Timestamp};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_tasks::{Child, Run, RunError, Step};

use super::{
    Behalf, CAPABILITY_REFUSAL, DEPTH_REFUSAL, Delegation, Rights, about_renewal,
    link::{Link, TYPE},
};
use crate::{observe::Scope, seal};

/// A chain with less time left might expire on its way.
const MARGIN: Duration = Duration::from_secs(1);
/// However long certificates live, a relay cannot act for its caller for longer without asking again.
const MAX_LINK_LIFETIME: Duration = Duration::from_secs(3600);

/// A task's right to call others for its caller.
pub(crate) struct Mandate {
    pub(crate) run: Run,
    pub(crate) caller: SpiffeId,
    pub(crate) delegation: Delegation,
    pub(crate) ledger: crate::Ledger,
    pub(crate) scope: Arc<Scope>,
}

/// For whom calls are made, and within what. The default is for ourselves.
#[derive(Clone, Default)]
pub(crate) struct Acting {
    pub(crate) mandate: Option<Arc<Mandate>>,
    pub(crate) narrowed_to: Rights,
    /// The same for every link of one call.
    pub(crate) purse: Option<String>,
    /// What the task has set aside for the call.
    pub(crate) share: Option<Arc<crate::budget::Share>>,
    /// Whether whoever makes the call answers requests for a renewal, and not the guard.
    pub(crate) renews_by_itself: bool,
    /// Whether a replay of the task will not make the call again, and so must find no step of it.
    pub(crate) is_unjournaled: bool,
    /// What the task that a send starts is stored as, to be canceled with the mandate's task.
    pub(crate) child: Option<Arc<Child>>,
    pub(crate) handoff: Option<Arc<crate::handoff::Asking>>,
}

impl Mandate {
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

impl Acting {
    /// The task that the call is made for, or else whatever is being served or run here.
    pub(crate) fn scope(&self) -> Option<Arc<Scope>> {
        self.mandate.as_ref().map(|mandate| mandate.scope.clone()).or_else(Scope::current)
    }

    /// What the callee will learn, and so what our own policy is shown.
    pub(crate) fn behalf(&self, own_id: &SpiffeId) -> Behalf {
        self.mandate
            .as_ref()
            .map(|task| task.delegation.onward_behalf(&task.caller, own_id))
            .unwrap_or_default()
    }

    /// What the next hop gets, or why there can be none. A callee that knows no chains cannot check this for us.
    pub(crate) fn rights(&self, capability: Option<&str>) -> Result<Rights, &'static str> {
        let mut rights = match &self.mandate {
            Some(mandate) => {
                mandate.delegation.rights.onward().ok_or(DEPTH_REFUSAL)?.within(&self.narrowed_to)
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

    /// Waits until the delegation is fresh, whether or not the callee will see it.
    pub(crate) async fn confirm(&self) -> Result<Option<Delegation>, Error> {
        let Some(mandate) = &self.mandate else { return Ok(None) };
        let lapsed = |error| {
            Error::new(ErrorKind::Unauthenticated, "the delegation chain expired and was not renewed")
                .with_source(error)
        };
        let step =
            if self.is_unjournaled { mandate.unjournaled_step().await } else { mandate.run.step("renewal") };
        mandate.fresh(&step).await.map(Some).map_err(lapsed)
    }

    /// The chain for one request, ending in a new link of ours.
    pub(crate) async fn chain(
        &self,
        identity: &Identity,
        callee: &SpiffeId,
        mut rights: Rights,
        request: String,
    ) -> Result<Value, Error> {
        let (mut links, mut attests, mut expiry) =
            (Vec::new(), None, Timestamp::now().after(MAX_LINK_LIFETIME));
        if let (Some(mandate), Some(delegation)) = (&self.mandate, self.confirm().await?) {
            attests = delegation.links.is_empty().then(|| mandate.caller.clone());
            rights = delegation.rights.onward().map_or(rights.clone(), |most| rights.within(&most));
            (links, expiry) = (delegation.links, expiry.min(delegation.expires_at));
        }
        let no_identity = |error| {
            Error::new(ErrorKind::Unreachable, format!("cannot call {callee} without an identity: {error}"))
        };
        let svid = identity.svid().map_err(no_identity)?;
        let link = Link {
            iss: svid.id().clone(),
            aud: callee.clone(),
            exp: seal::unix_seconds(svid.expires_at()).min(expiry.unix_millis() / 1000),
            req: request,
            prev: links.last().map(|before| seal::digest(before.as_bytes())),
            attests,
            purse: rights.budget.and(self.purse.clone()),
            rights,
        };
        links.push(seal::seal(&svid, TYPE, &link).map_err(no_identity)?);
        Ok(json!({"links": links}))
    }
}
