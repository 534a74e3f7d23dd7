//! Finds what a request is about, before policy is asked.

use tracing::field;
use weave_a2a::{Call, Error, Request};
use weave_identity::VerifiedPeer;

use super::{Attachments, Guard, Inbound};
use crate::{
    Subject,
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
    is_known: bool,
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

    /// Hands on what was found, so that what is served is what policy saw.
    pub fn with_attachment<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.attachments.insert(value);
        self
    }
}

impl Guard {
    pub(super) async fn find_target<'a>(
        &'a self,
        call: Call<VerifiedPeer>,
        mut request: Request,
        scope: &'a TraceScope,
    ) -> Result<Inbound<'a>, Error> {
        let caller = call.caller.id();
        // A cancel may name its task by the key of the send that started it.
        if let Request::CancelTask(cancel) = &mut request
            && let Some(key) = chain::key_of_alias(&cancel.id)
        {
            cancel.id = self.backend.task_of_key(caller, &key).await?.ok_or_else(Error::task_not_found)?;
        }
        let target = match (&request, self.methods.serving(&request)) {
            (Request::Custom(custom), Some(operations)) => operations.target(caller, custom).await?,
            _ => self.backend.target(caller, &request).await?,
        };
        if let Some(task) = request.task_id() {
            scope.note_task(task);
            tracing::Span::current().record("task_id", field::display(task));
        }
        if let Some(subject) = target.subject.as_ref().filter(|_| target.is_known) {
            scope.note_capability(&subject.action);
        }
        Ok(Inbound::new(self, call, request, target, scope))
    }
}
