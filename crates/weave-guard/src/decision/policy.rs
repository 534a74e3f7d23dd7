//! The one way in which a guard reaches its enforcer.

use std::sync::Arc;

use weave_authz::{Direction, Enforcer, PolicyInput};
use weave_id::SpiffeId;
use weave_identity::Identity;

use crate::{
    Roster,
    audit_signing::SvidSigner,
    observe::{Observer, Observers},
};

/// What decides one agent's calls, in both directions, and who is told.
pub struct Policy {
    identity: Identity,
    enforcer: Enforcer,
    roster: Arc<Roster>,
    observers: Option<Arc<Observers>>,
}

impl Policy {
    /// The policy of the agent that is `identity`, which from now on signs `enforcer`'s audit log.
    pub fn new(
        identity: Identity,
        enforcer: Enforcer,
        roster: Roster,
        observers: Vec<Arc<dyn Observer>>,
    ) -> Arc<Self> {
        enforcer.audit().sign_with(SvidSigner::new(identity.clone()));
        let observers = Observers::new(roster.own_id(), observers);
        Arc::new(Self { identity, enforcer, roster: Arc::new(roster), observers })
    }

    /// Who the agent is.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// What asks the policy engine, and audits its answers.
    pub fn enforcer(&self) -> &Enforcer {
        &self.enforcer
    }

    /// What the operator says about other agents.
    pub fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    /// Who is told what the agent does, if anyone is.
    pub fn observers(&self) -> Option<&Arc<Observers>> {
        self.observers.as_ref()
    }

    /// The input for an operation between us and `peer`.
    pub fn input(&self, direction: Direction, peer: &SpiffeId, operation: &str) -> PolicyInput {
        let (us, peer) = (self.roster.own_id().clone(), peer.clone());
        let (caller, callee) = if direction == Direction::Inbound { (peer, us) } else { (us, peer) };
        self.roster.input(direction, caller, callee, operation)
    }
}

impl std::fmt::Debug for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Policy").field("id", self.identity.id()).finish_non_exhaustive()
    }
}
