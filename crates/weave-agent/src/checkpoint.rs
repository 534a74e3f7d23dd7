//! The rules for letting a caller in: peer patterns, then policy.

use std::sync::Arc;

use weave_a2a::{Error, Message};
use weave_authz::{AuditLevel, Direction, Enforcer};
use weave_id::SpiffeId;
use weave_tasks::Origin;

use crate::{
    CapabilityInfo, Roster,
    capability::Registry,
    delegation::Delegation,
    observe::{Observers, Scope, Witness},
    pass::Memo,
    possible_skills::PossibleSkills,
    sidecar::ANY_SKILL,
    vigil::{Subject, Vigil},
};

/// Shared by the guard and by tasks, which ask again long after their request has gone.
pub(crate) struct Checkpoint {
    pub(crate) enforcer: Enforcer,
    pub(crate) roster: Arc<Roster>,
    pub(crate) observers: Option<Arc<Observers>>,
    pub(crate) registry: Registry,
    /// The rules for a sidecar's skills, which have no code here.
    pub(crate) skills: Vec<CapabilityInfo>,
    /// Those on the card of a sidecar's upstream.
    pub(crate) upstream_skills: Option<PossibleSkills>,
}

impl Checkpoint {
    /// Applies the peer patterns, which hold in every mode. Policy is yet to be asked.
    pub(crate) async fn vigil(
        &self,
        caller: &SpiffeId,
        operation: &str,
        subject: Option<&Subject>,
    ) -> Result<Vigil, Error> {
        let vigil = self.watch(caller, operation, subject);
        if subject.is_some_and(|subject| !self.admits(caller, operation, &subject.action)) {
            return Err(vigil.refuse("the caller fits none of the capability's peer patterns").await);
        }
        Ok(vigil)
    }

    /// Leaves out the capability's peer patterns, which are for its callers and not for approvers.
    pub(crate) fn watch(&self, peer: &SpiffeId, operation: &str, subject: Option<&Subject>) -> Vigil {
        let input =
            self.roster.input(Direction::Inbound, peer.clone(), self.roster.own_id().clone(), operation);
        let level = subject.map(|subject| self.audit_level(&subject.action)).unwrap_or_default();
        let is_known = self.observers.is_some() && subject.is_some_and(|subject| self.knows(&subject.action));
        let witness = Witness { observers: self.observers.clone(), scope: Scope::current(), is_known };
        let possible = subject.and_then(|subject| self.possible_skills(operation, &subject.action));
        Vigil::new(witness, &self.enforcer, &self.roster, input, subject, level).covering(possible.cloned())
    }

    /// Whether `caller` fits the peer patterns of whatever `action` may run.
    pub(crate) fn admits(&self, caller: &SpiffeId, operation: &str, action: &str) -> bool {
        match self.possible_skills(operation, action) {
            Some(_) => self.skills.iter().all(|info| info.admits(caller)),
            None => self.info(action).is_none_or(|info| info.admits(caller)),
        }
    }

    /// What an upstream may choose from, for a task that names no skill.
    fn possible_skills(&self, operation: &str, action: &str) -> Option<&PossibleSkills> {
        // Where the operator lists the skills no such message is passed on, and its caller is told to name one.
        let is_passed_on =
            || self.skills.is_empty() || !matches!(operation, "SendMessage" | "SendStreamingMessage");
        self.upstream_skills.as_ref().filter(|_| action == ANY_SKILL && is_passed_on())
    }

    pub(crate) fn audit_level(&self, capability: &str) -> AuditLevel {
        self.info(capability).map(CapabilityInfo::audit_level).unwrap_or_default()
    }

    pub(crate) fn knows(&self, capability: &str) -> bool {
        self.info(capability).is_some()
    }

    pub(crate) fn infos(&self) -> impl Iterator<Item = &CapabilityInfo> {
        self.registry.infos().chain(&self.skills)
    }

    pub(crate) fn info(&self, capability: &str) -> Option<&CapabilityInfo> {
        self.infos().find(|info| info.name() == capability)
    }

    /// Whether `caller` may now do `operation` to its task.
    pub(crate) async fn check_task(
        &self,
        caller: &SpiffeId,
        operation: &str,
        origin: &Origin,
    ) -> Result<(), Error> {
        let subject = self.subject_of(origin, &Memo::of(origin)?.delegation);
        self.vigil(caller, operation, Some(&subject)).await?.recheck().await.map(drop)
    }

    pub(crate) fn subject_of(&self, origin: &Origin, delegation: &Delegation) -> Subject {
        Subject { behalf: delegation.behalf.clone(), ..self.subject(origin.action.clone(), &origin.message) }
    }

    pub(crate) fn subject(&self, action: Arc<str>, first_message: &Message) -> Subject {
        let arguments = match self.registry.get(&action) {
            Some(capability) => capability.arguments(first_message),
            None => first_message.value(),
        };
        Subject { action, arguments: Arc::new(arguments), behalf: Default::default() }
    }
}
