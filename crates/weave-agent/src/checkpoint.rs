//! The rules for letting a caller in: peer patterns, then policy.

use std::sync::Arc;

use weave_a2a::{Error, Message};
use weave_authz::{Direction, Enforcer, Permit};
use weave_id::SpiffeId;
use weave_tasks::{Origin, Outcome};

use crate::{
    Roster,
    capability::Registry,
    vigil::{Subject, Vigil, is_denial},
};

/// Shared by the guard and by tasks, which ask again long after their request has gone.
pub(crate) struct Checkpoint {
    pub(crate) enforcer: Enforcer,
    pub(crate) roster: Arc<Roster>,
    pub(crate) registry: Registry,
}

impl Checkpoint {
    /// Applies the peer patterns, which hold in every mode. Policy is yet to be asked.
    pub(crate) async fn vigil(
        &self,
        caller: &SpiffeId,
        operation: &str,
        subject: Option<&Subject>,
    ) -> Result<Vigil, Error> {
        let info = subject.and_then(|subject| self.registry.get(&subject.action)).map(|found| found.info());
        let input =
            self.roster.input(Direction::Inbound, caller.clone(), self.roster.own_id().clone(), operation);
        let vigil = Vigil::new(
            &self.enforcer,
            input,
            subject,
            info.map(|info| info.audit_level()).unwrap_or_default(),
        );
        if info.is_some_and(|info| !info.admits(caller)) {
            return Err(vigil.refuse("the caller fits none of the capability's peer patterns").await);
        }
        Ok(vigil)
    }

    /// Whether `caller` may now do `operation` to its task.
    pub(crate) async fn check_task(
        &self,
        caller: &SpiffeId,
        operation: &str,
        origin: &Origin,
    ) -> Result<(), Error> {
        let subject = self.subject(origin.action.clone(), &origin.message);
        self.vigil(caller, operation, Some(&subject)).await?.check().await.map(drop)
    }

    /// Whether the send that started a task would be allowed now. `None` if policy cannot say.
    pub(crate) async fn readmit(
        &self,
        caller: &SpiffeId,
        operation: &str,
        action: &str,
        message: &Message,
    ) -> Option<Result<Permit, Outcome>> {
        let subject = self.subject(action.into(), message);
        match async { self.vigil(caller, operation, Some(&subject)).await?.decide_start(message).await }.await
        {
            Ok(permit) => Some(Ok(permit)),
            Err(refusal) => is_denial(&refusal).then(|| {
                let decision = refusal.decision_id().unwrap_or_default();
                Err(Outcome::failed(format!("the task may not go on: {refusal} (decision {decision})")))
            }),
        }
    }

    pub(crate) fn subject(&self, action: Arc<str>, first_message: &Message) -> Subject {
        let arguments = match self.registry.get(&action) {
            Some(capability) => capability.arguments(first_message),
            None => first_message.value(),
        };
        Subject { action, arguments: Arc::new(arguments) }
    }
}
