//! The inbound guard: the only way from a verified peer to the task engine.

use std::sync::Arc;

use weave_a2a::{AgentCard, Call, Error, Handler, Request, Response, async_trait};
use weave_authz::{Direction, Enforcer, Permit};
use weave_id::SpiffeId;
use weave_identity::VerifiedPeer;
use weave_tasks::{Caller, Engine};

use crate::{
    Roster,
    capability::{Job, Registered, Registry},
    executor::Capable,
    vigil::{Subject, Vigil, refused},
};

pub(crate) struct Guard {
    pub(crate) enforcer: Enforcer,
    pub(crate) roster: Arc<Roster>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) card: Arc<AgentCard>,
    pub(crate) engine: Engine<Capable>,
}

/// A caller whose request was permitted. Its fields are private, so only the guard can make one.
pub(crate) struct Admitted {
    caller: SpiffeId,
    permit: Permit,
    work: Option<(Arc<Registered>, Job)>,
}

#[async_trait]
impl Handler<VerifiedPeer> for Guard {
    async fn handle(&self, call: Call<VerifiedPeer>, request: Request) -> Result<Response, Error> {
        if request == Request::GetAgentCard {
            return Ok(Response::Card(self.card.clone()));
        }
        let caller = call.caller.id().clone();
        let subject = self.subject(&caller, &request).await?;
        let capability = subject.as_ref().and_then(|subject| self.registry.get(&subject.action));
        let level = capability.map(|capability| capability.info().audit_level()).unwrap_or_default();

        let own_id = self.roster.own_id().clone();
        let mut input = self.roster.input(Direction::Inbound, caller.clone(), own_id, request.operation());
        if let Some(subject) = &subject {
            input = subject.describe(input);
        }
        if let Some(send) = request.as_send() {
            input = input.with_message(&send.message.text());
        }
        let vigil = Vigil {
            enforcer: self.enforcer.clone(),
            changes: self.enforcer.changes(),
            input: input.clone(),
            level,
        };
        if let Some(follow_up) = request.as_send().filter(|send| send.message.task_id.is_some()) {
            input = input.with_arguments(Arc::new(follow_up.message.value()));
        }

        if capability.is_some_and(|capability| !capability.info().admits(&caller)) {
            let reason = "the caller fits none of the capability's peer patterns";
            return Err(refused(self.enforcer.refuse(&input, level, reason).await));
        }
        let permit = self.enforcer.check(&input, level).await.map_err(refused)?;

        let work = match (capability, subject) {
            (Some(capability), Some(subject)) if request.task_id().is_none() => {
                Some((capability.clone(), capability.prepare(&subject.arguments)?))
            }
            _ => None,
        };
        vigil.keep(self.engine.handle(call.with_caller(Admitted { caller, permit, work }), request)).await
    }
}

impl Guard {
    /// Looks a task up under its caller before policy is asked, so that another's looks exactly like none.
    async fn subject(&self, caller: &SpiffeId, request: &Request) -> Result<Option<Subject>, Error> {
        let message = request.as_send().map(|send| &send.message);
        let (action, arguments) = match (request.task_id(), message) {
            (Some(task), _) => {
                let origin = self.engine.origin(caller.as_str(), task).await?;
                if let Some(follow_up) = message {
                    Registry::check_follow_up(follow_up, &origin.action)?;
                }
                let arguments = match self.registry.get(&origin.action) {
                    Some(capability) => capability.arguments(&origin.message),
                    None => origin.message.value(),
                };
                (origin.action, arguments)
            }
            (None, Some(message)) => {
                let capability = self.registry.select(message)?;
                (capability.info().name().into(), capability.arguments(message))
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Subject { action, arguments: Arc::new(arguments) }))
    }
}

impl Admitted {
    pub(crate) fn capability(&self) -> Option<&Registered> {
        self.work.as_ref().map(|(capability, _)| &**capability)
    }

    pub(crate) fn into_parts(self) -> (SpiffeId, Permit, Option<(Arc<Registered>, Job)>) {
        (self.caller, self.permit, self.work)
    }
}

impl Caller for Admitted {
    fn owner(&self) -> &str {
        self.caller.as_str()
    }

    fn action(&self) -> &str {
        self.capability().map_or("", |capability| capability.info().name())
    }
}
