use std::any::Any;

use serde_json::Value;
use weave_a2a::{Call, Error, GetTask, Request, SendMessage, TaskId, async_trait};
use weave_authz::{Demand, Permit};
use weave_id::SpiffeId;
use weave_identity::VerifiedPeer;

use super::{Guard, InboundPolicy, Permitted, Target};
use crate::{
    LiveDecision, Owner, Subject,
    chain::{CHAIN_EXTENSION, Delegation},
    observe::TraceScope,
};

/// A check of your own in the [guard](Guard::serve). It can refuse a request or attach data to it, and cannot permit one.
///
/// It sees every request but that for the public card, on every binding.
#[async_trait]
pub trait Stage: Send + Sync + 'static {
    /// Runs before policy, for what the request must prove. The caller may be one whom policy will refuse, so tell it
    /// nothing and spend nothing on it.
    async fn verify(&self, _inbound: &mut Inbound<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Runs once policy has allowed the request. `decision` can ask it more.
    async fn admit(&self, _inbound: &mut Inbound<'_>, _decision: &LiveDecision) -> Result<(), Error> {
        Ok(())
    }
}

/// A request on its way through the guard. A [`Stage`] cannot change its caller, its chain or what it asks for.
pub struct Inbound<'a> {
    pub(super) guard: &'a Guard,
    pub(super) call: Call<VerifiedPeer>,
    pub(super) owner: Owner,
    pub(super) request: Request,
    pub(super) target: Target,
    pub(super) delegation: Delegation,
    pub(super) renewal: Option<Delegation>,
    pub(super) is_only_repeat: bool,
    sent_key: Option<String>,
    scope: &'a TraceScope,
}

impl<'a> Inbound<'a> {
    pub(super) fn new(
        guard: &'a Guard,
        call: Call<VerifiedPeer>,
        owner: Owner,
        request: Request,
        target: Target,
        scope: &'a TraceScope,
    ) -> Self {
        let (sent_key, delegation) = (call.idempotency_key.clone(), Delegation::default());
        Self {
            guard,
            call,
            owner,
            request,
            target,
            delegation,
            renewal: None,
            is_only_repeat: false,
            sent_key,
            scope,
        }
    }

    /// Who calls, as its certificate says.
    pub fn caller(&self) -> &SpiffeId {
        self.call.caller.id()
    }

    /// The caller with the person for whom it calls. For a send, the chain has proved that person.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// What the binding carried beside the request. The idempotency key is split by the chain's origin.
    pub fn call(&self) -> &Call<VerifiedPeer> {
        &self.call
    }

    /// The request. All of it is the caller's claim.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The send, if the request is one that would start a task.
    pub fn first_send(&self) -> Option<&SendMessage> {
        self.request.as_send().filter(|send| send.message.task_id.is_none())
    }

    /// The capability and the input that policy decides on.
    pub fn subject(&self) -> Option<&Subject> {
        self.target.subject.as_ref()
    }

    /// For a send: on whose behalf it is made, and within which rights.
    pub fn delegation(&self) -> &Delegation {
        &self.delegation
    }

    /// The idempotency key as the caller sent and signed it.
    pub fn sent_key(&self) -> Option<&str> {
        self.sent_key.as_deref()
    }

    /// The rules for callers, for further decisions.
    pub fn policy(&self) -> &'a InboundPolicy {
        &self.guard.policy
    }

    /// Hands `value` to later stages and to the backend. Only code that can name its type can reach it.
    pub fn attach<T: Any + Send + Sync>(&mut self, value: T) {
        self.target.attachments.insert(value);
    }

    /// Takes the attached value of that type.
    pub fn detach<T: Any>(&mut self) -> Option<T> {
        self.target.attachments.take()
    }

    /// Removes a member from a send's metadata and from its message's, so that a credential is not stored or passed
    /// on. It gives the two in that order. The members that say what is asked for, such as `skillId`, stay.
    pub fn take_metadata(&mut self, key: &str) -> [Option<Value>; 2] {
        self.send_with_open_key(key)
            .map_or([None, None], |send| [send.metadata.remove(key), send.message.metadata.remove(key)])
    }

    /// Adds a member to a send's own metadata, unless it is one that says what is asked for. A repeat under the same
    /// idempotency key must have the same.
    pub fn add_metadata(&mut self, key: &str, value: Value) {
        if let Some(send) = self.send_with_open_key(key) {
            send.metadata.insert(key.into(), value);
        }
    }

    /// The send, if a stage may change that member of its metadata.
    fn send_with_open_key(&mut self, key: &str) -> Option<&mut SendMessage> {
        match &mut self.request {
            _ if ["skillId", CHAIN_EXTENSION].contains(&key) => None,
            Request::SendMessage(send) | Request::SendStreamingMessage(send) => Some(send),
            _ => None,
        }
    }

    /// Whether the request's idempotency key has a task already.
    pub async fn is_repeat(&self) -> Result<bool, Error> {
        let Some(key) = &self.call.idempotency_key else { return Ok(false) };
        Ok(self.guard.backend.task_of_key(&self.owner, key).await?.is_some())
    }

    /// Lets the request find the task of its idempotency key, and start none.
    pub fn allow_only_repeat(&mut self) {
        self.is_only_repeat = true;
    }

    /// Refuses unless the caller owns `task` and policy lets it read that now.
    pub async fn check_may_read(&self, task: &TaskId) -> Result<(), Error> {
        let get = Request::GetTask(GetTask::from(task.clone()));
        let target = self.guard.backend.target(&self.owner, &get).await?;
        let decision =
            self.policy().check_peer(self.caller(), get.operation(), target.subject.as_ref()).await?;
        decision.recheck().await.map(drop)
    }

    /// Audits a denial, and gives the error to return. The caller is told `reason`.
    pub async fn refuse(&self, reason: &str) -> Error {
        self.decision().refuse(reason).await
    }

    /// Applies the rules that hold in every mode. Policy is yet to be asked.
    pub(super) async fn check_peer(&self) -> Result<LiveDecision, Error> {
        match (self.target.objection, &self.request) {
            (Some(objection), _) => Err(self.refuse(objection).await),
            // A capability's peer patterns are for its callers, and not for those who approve its work.
            (None, Request::Custom(_)) => Ok(self.decision()),
            (None, request) => {
                let decision = self.policy().check_peer(self.caller(), request.operation(), self.subject());
                Ok(decision.await?.for_user(self.stated_user()))
            }
        }
    }

    pub(super) fn into_permitted(self, permit: Permit, demands: Vec<Demand>) -> Permitted<'a> {
        let Self { guard, call, owner, request, target, delegation, renewal, is_only_repeat, scope, .. } =
            self;
        let (Target { subject, attachments, .. }, policy) = (target, &guard.policy);
        Permitted {
            call,
            owner,
            request,
            subject,
            permit,
            demands,
            delegation,
            renewal,
            is_only_repeat,
            attachments,
            scope,
            policy,
        }
    }

    fn decision(&self) -> LiveDecision {
        self.policy()
            .decision(self.caller(), self.request.operation(), self.subject())
            .for_user(self.stated_user())
    }

    /// For a request that has no subject to hold its person.
    fn stated_user(&self) -> Option<&weave_id::User> {
        self.owner.stated_user().filter(|_| self.subject().is_none())
    }
}
