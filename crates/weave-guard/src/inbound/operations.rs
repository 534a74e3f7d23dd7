//! Operations beside A2A's, which make no task and pass the same guard.

use std::sync::Arc;

use serde_json::Value;
use weave_a2a::{CustomRequest, Error, Request, Response, async_trait};
use weave_authz::Permit;
use weave_id::{SpiffeId, User};

use super::{Attachments, InboundPolicy, Permitted, Target};
use crate::{LiveDecision, Owner, Subject, is_denial};

/// JSON-RPC methods that an agent serves beside A2A's. They make no task.
///
/// Policy decides each call first, with the method as `operation` and `action` and the parameters as
/// `arguments`. A call that is still waiting ends once policy stops allowing it.
#[async_trait]
pub trait Operations: Send + Sync + 'static {
    /// The methods' names, in the style of `GetTask`.
    fn methods(&self) -> &'static [&'static str];

    /// What policy is to decide on, if not the method and its parameters. This runs before policy, so it must
    /// change nothing.
    async fn target(&self, _asker: &Owner, request: &CustomRequest) -> Result<Target, Error> {
        Ok(Target::new(Subject::new(request.method(), request.params::<Value>()?)))
    }

    /// Answers one of them. The future is dropped if the caller hangs up or loses its right.
    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error>;
}

/// A caller whom policy has allowed an operation.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    owner: &'a Owner,
    operation: &'static str,
    subject: Option<&'a Subject>,
    permit: &'a Arc<Permit>,
    attachments: &'a Attachments,
    policy: &'a InboundPolicy,
}

/// An added operation has the name of another, or of one of A2A's.
#[derive(Debug, thiserror::Error)]
#[error("the operation {0} is taken")]
pub struct DuplicateOperation(pub &'static str);

/// The operations that were added to one guard.
#[derive(Default)]
pub(super) struct Methods(Vec<(&'static str, Arc<dyn Operations>)>);

impl<'a> Asker<'a> {
    /// The ID in its certificate. For a person that is their gateway's, so look at [`user`](Self::user) too.
    pub fn id(&self) -> &'a SpiffeId {
        self.owner.caller()
    }

    /// The person for whom a listed gateway asks.
    pub fn user(&self) -> Option<&'a User> {
        self.owner.stated_user()
    }

    /// What policy has decided on, with the chain and the person if the target [proves one](Target::for_own_person).
    pub fn subject(&self) -> Option<&'a Subject> {
        self.subject
    }

    /// The ID and the [user](Self::user) together.
    pub fn owner(&self) -> &'a Owner {
        self.owner
    }

    /// Whether this agent asks itself, and for no person.
    pub fn is_agent_itself(&self) -> bool {
        self.owner.actor() == self.agent_id()
    }

    /// A further decision on the asker, which is yet to be made.
    pub fn decision(&self, operation: &str, subject: Option<&Subject>) -> LiveDecision {
        self.policy.decision(self.id(), operation, subject).for_user(self.user())
    }

    /// Who is asked: this agent.
    pub fn agent_id(&self) -> &'a SpiffeId {
        self.policy.identity().id()
    }

    /// The decision that allowed the call.
    pub fn permit(&self) -> &'a Arc<Permit> {
        self.permit
    }

    /// What the [target](Operations::target) and the stages have attached.
    pub fn attachments(&self) -> &'a Attachments {
        self.attachments
    }

    /// The rules for callers, for further decisions.
    pub fn policy(&self) -> &'a InboundPolicy {
        self.policy
    }

    /// Whether policy also allows this operation with another `action` and `arguments`, such as for one entry
    /// of a list. The decision is audited. It is an error if policy cannot say.
    pub async fn may(&self, action: &str, arguments: Value) -> Result<bool, Error> {
        let subject = Subject::new(action, arguments);
        match self.decision(self.operation, Some(&subject)).check_for_listing().await {
            Ok(_) => Ok(true),
            Err(refusal) if is_denial(&refusal) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// Refuses the call though policy allows it. The denial is audited, and the caller is told `reason`.
    pub async fn refuse(&self, reason: &str) -> Error {
        self.decision(self.operation, None).refuse(reason).await
    }
}

impl std::fmt::Debug for Asker<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Asker").field("id", self.id()).finish_non_exhaustive()
    }
}

impl Methods {
    pub(super) fn add(&mut self, operations: Arc<dyn Operations>) -> Result<(), DuplicateOperation> {
        for method in operations.methods() {
            let is_a2a = CustomRequest::new(method, &serde_json::Map::new()).is_err();
            if is_a2a || self.names().contains(method) {
                return Err(DuplicateOperation(method));
            }
            self.0.push((method, operations.clone()));
        }
        Ok(())
    }

    pub(super) fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|(method, _)| *method).collect()
    }

    pub(super) fn serving(&self, request: &Request) -> Option<&dyn Operations> {
        let Request::Custom(request) = request else { return None };
        self.0.iter().find(|(name, _)| *name == request.method()).map(|(_, operations)| &**operations)
    }
}

pub(super) async fn serve(operations: &dyn Operations, permitted: Permitted<'_>) -> Result<Response, Error> {
    let Permitted { owner, request, subject, permit, attachments, policy, .. } = permitted;
    let Request::Custom(request) = request else { return Err(Error::unsupported(&request)) };
    let (owner, operation, permit) = (&owner, request.method(), &Arc::new(permit));
    let asker =
        Asker { owner, operation, subject: subject.as_ref(), permit, attachments: &attachments, policy };
    operations.serve(asker, request).await.map(Response::Custom)
}
