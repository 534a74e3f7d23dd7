//! The guard's backend in an agent: the task engine, with a [`Worker`] that does each task's work.

mod admitted;
mod approvals;
mod executor;
mod health;
mod listing;
mod operator;
mod run_record;
mod task_events;
mod trace_id;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use weave_a2a::{
    AgentCard, Error, Event, Handler, IronBookData, Message, Reply, Request, Response, TRACE_ID_EXTENSION,
    TaskId, Update, WEAVE_EXTENSION, async_trait,
};
use weave_client::MESSAGE_SIGNING_EXTENSION;
use weave_guard::{Backend, Owner, Permitted, Subject, Target, card, chain::CHAIN_EXTENSION, is_denial};
use weave_tasks::Engine;

use self::admitted::Admitted;
pub(crate) use self::{
    approvals::ApprovalService,
    executor::TaskExecutor,
    health::HealthService,
    operator::{OperatorService, Operators},
};
use crate::{
    Bookmarks, admission::StoredAdmission, context::Services, task_policy::TaskPolicy, worker::Worker,
};

pub(crate) struct TaskBackend {
    pub(crate) engine: Engine<TaskExecutor>,
    pub(crate) tasks: Arc<TaskPolicy>,
    pub(crate) bookmarks: Bookmarks,
    pub(crate) services: Arc<Services>,
    pub(crate) operators: Operators,
}

#[async_trait]
impl Backend for TaskBackend {
    async fn serve(&self, permitted: Permitted<'_>) -> Result<Response, Error> {
        permitted.call.extensions.activate(WEAVE_EXTENSION);
        permitted.call.extensions.activate(CHAIN_EXTENSION);
        let owner = &permitted.owner;
        match &permitted.request {
            Request::GetExtendedAgentCard(_) => Box::pin(self.extended_card(owner)).await.map(Response::Card),
            Request::ListTasks(list) => {
                Box::pin(self.list_tasks(owner, list.clone())).await.map(Response::Tasks)
            }
            _ if permitted.call.extensions.activate(TRACE_ID_EXTENSION) => {
                let owner = owner.clone();
                Box::pin(async {
                    Ok(self.with_trace_id(owner, self.pass_to_engine(permitted)?.await?).await)
                })
                .await
            }
            _ => self.pass_to_engine(permitted)?.await,
        }
    }

    fn waits_for_approval(&self) -> bool {
        true
    }

    async fn target(&self, owner: &Owner, request: &Request) -> Result<Target, Error> {
        match (request.task_id(), request.as_send()) {
            (Some(task), _) => {
                let origin = Box::pin(self.engine.origin(owner.as_str(), task)).await?;
                let stored = StoredAdmission::of(&origin)?;
                Ok(Target::task(self.tasks.subject_of(&origin, &stored), stored.delegation))
            }
            (None, Some(send)) => Ok(self.worker().target(request.operation(), &send.message).await),
            (None, None) => Ok(Target::default()),
        }
    }

    async fn task_of_key(&self, owner: &Owner, key: &str) -> Result<Option<TaskId>, Error> {
        self.engine.task_of_key(owner.as_str(), key).await
    }

    async fn card(&self) -> Result<Arc<AgentCard>, Error> {
        self.worker().card().await?.signed().map_err(Error::internal)
    }
}

impl TaskBackend {
    pub(crate) fn worker(&self) -> &dyn Worker {
        &*self.tasks.worker
    }

    /// The public card, signed unless the agent has no valid SVID.
    pub(crate) fn current_card(&self) -> Arc<AgentCard> {
        let card = self.worker().known_card();
        card.signed().unwrap_or_else(|_| card.unsigned().clone())
    }

    pub(crate) async fn drain(&self, grace: Duration) {
        self.engine.drain(grace).await;
        self.worker().stop().await;
    }

    pub(crate) fn halt(&self) {
        self.engine.halt();
        self.worker().halt();
    }

    /// It is no `async fn`, whose future would keep room for all of `permitted`.
    fn pass_to_engine(
        &self,
        mut permitted: Permitted<'_>,
    ) -> Result<impl Future<Output = Result<Response, Error>> + use<'_>, Error> {
        if let Request::SendMessage(send) | Request::SendStreamingMessage(send) = &mut permitted.request {
            // A credential that no stage has asked for must not be stored or passed on.
            send.metadata.remove(MESSAGE_SIGNING_EXTENSION);
            send.message.metadata.remove(MESSAGE_SIGNING_EXTENSION);
            IronBookData::take(send).ok();
            if let Some(subject) = permitted.subject.as_ref().filter(|_| send.message.task_id.is_some()) {
                send.message.check_follow_up(&subject.action)?;
            }
        }
        let (mut call, request) = Admitted::from_guard(permitted, self.worker(), &self.services.requests)?;
        let late_reply = call.caller.work.as_mut().and_then(|work| work.late_reply());
        let answer = self.engine.handle(call, request);
        Ok(async move {
            let response = answer.await?;
            let Some(late_reply) = late_reply else { return Ok(response) };
            Ok(match (late_reply.await.transpose()?, response) {
                (None, task) => task,
                (Some(reply), Response::Stream(_)) => {
                    Response::Stream(stream::iter([Ok(Event::new(None, Update::Message(reply)))]).boxed())
                }
                (Some(reply), _) => Response::Reply(Reply::Message(reply)),
            })
        })
    }

    /// Asks policy, for each skill, about a send with no input.
    async fn extended_card(&self, owner: &Owner) -> Result<Arc<AgentCard>, Error> {
        let (whole, policy, mut open) = (self.worker().card().await?, &self.tasks.policy, Vec::new());
        for skill in &whole.unsigned().skills {
            let subject = Subject::new(&*skill.id, self.worker().arguments(&skill.id, &Message::default()));
            let check = async {
                let decision = policy.check_peer(owner.caller(), "SendMessage", Some(&subject)).await?;
                decision.for_user(owner.stated_user()).could_allow().await
            };
            match check.await {
                Ok(true) => open.push(skill.id.as_str()),
                Err(failure) if !is_denial(&failure) => return Err(failure),
                Ok(false) | Err(_) => {}
            }
        }
        card::sign_card(card::narrowed(whole.unsigned(), &open), policy.identity())
            .map(Arc::new)
            .map_err(Error::internal)
    }
}
