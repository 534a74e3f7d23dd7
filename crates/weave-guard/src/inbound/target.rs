//! Finds what a request is about, before policy is asked.

use serde_json::Value;
use tracing::field;
use weave_a2a::{Call, Error, Request};
use weave_identity::VerifiedPeer;

use super::{Attachments, Guard, Inbound};
use crate::{
    Owner, Subject,
    chain::{self, Delegation},
    observe::TraceScope,
};

/// What a request is about. The default is nothing in particular, as for a listing.
#[derive(Default)]
#[must_use]
pub struct Target {
    pub(super) subject: Option<Subject>,
    /// What the request's task began with.
    pub(super) delegation: Option<Delegation>,
    pub(super) objection: Option<&'static str>,
    pub(super) attachments: Attachments,
    pub(super) shown_chain: Option<Box<ShownChain>>,
    is_known: bool,
}

/// The chain in an operation's parameters, which is not verified yet.
pub(super) struct ShownChain {
    pub(super) links: Value,
    /// What its last link must have been made for.
    pub(super) request: String,
}

impl Target {
    /// Policy is to decide on `subject`.
    pub fn new(subject: Subject) -> Self {
        Self { subject: Some(subject), ..Self::default() }
    }

    /// An existing task, which began as `subject` and under `delegation`.
    pub fn task(subject: Subject, delegation: Delegation) -> Self {
        let subject = Subject { behalf: delegation.behalf.clone(), ..subject };
        Self { delegation: Some(delegation), ..Self::new(subject).with_known_action(true) }
    }

    /// Says whether the action exists. Only then does it label metrics, since a first message may name any.
    pub fn with_known_action(self, is_known: bool) -> Self {
        Self { is_known, ..self }
    }

    /// Has the request refused for this reason whatever policy says, as a peer pattern would.
    pub fn with_objection(self, objection: Option<&'static str>) -> Self {
        Self { objection, ..self }
    }

    /// For an operation that a gateway serves to agents which act for its people. The request is refused unless `chain`
    /// verifies, begins with our own link for a person, allows the action, and ends in the caller's link for `request`.
    /// Policy is then shown that chain and that person.
    pub fn for_own_person(self, chain: Value, request: String) -> Self {
        Self { shown_chain: Some(Box::new(ShownChain { links: chain, request })), ..self }
    }

    /// Hands on what was found, so that what is served is what policy saw.
    pub fn with_attachment<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.attachments.insert(value);
        self
    }
}

impl Guard {
    /// Any caller may name a person to pick among its own tasks, and a send's chain must then prove that person.
    pub(super) async fn check_person(&self, owner: &Owner, request: &Request) -> Result<(), Error> {
        let problem = match owner.stated_user() {
            Some(_) if !self.policy.roster().is_gateway(owner.caller()) => {
                "the call is for a person, and its caller is not listed under `people.gateways`"
            }
            None if owner.user().is_some() && matches!(request, Request::Custom(_)) => {
                "only a gateway at which a person has signed in can make this call for them"
            }
            _ => return Ok(()),
        };
        Err(Box::pin(self.policy.decision(owner.caller(), request.operation(), None).refuse(problem)).await)
    }

    pub(super) async fn find_target<'a>(
        &'a self,
        call: Call<VerifiedPeer>,
        owner: Owner,
        mut request: Request,
        scope: &'a TraceScope,
    ) -> Result<Inbound<'a>, Error> {
        // A cancel may name its task by the key of the send that started it.
        if let Request::CancelTask(cancel) = &mut request
            && let Some(key) = chain::key_of_alias(&cancel.id)
        {
            cancel.id = self.backend.task_of_key(&owner, &key).await?.ok_or_else(Error::task_not_found)?;
        }
        let mut target = match (&request, self.methods.serving(&request)) {
            (Request::Custom(custom), Some(operations)) => operations.target(&owner, custom).await?,
            _ => self.backend.target(&owner, &request).await?,
        };
        // Policy sees a person's claims of now, and not those that their task began with.
        if let (Some(subject), Some(user)) = (&mut target.subject, owner.stated_user()) {
            subject.behalf.user = Some(user.clone());
        }
        if let Some(task) = request.task_id() {
            scope.note_task(task);
            tracing::Span::current().record("task_id", field::display(task));
        }
        if let Some(subject) = target.subject.as_ref().filter(|_| target.is_known) {
            scope.note_capability(&subject.action);
        }
        Ok(Inbound::new(self, call, owner, request, target, scope))
    }
}
