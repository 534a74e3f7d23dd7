//! The inbound guard: the only way from a verified peer to the task engine.

mod chain;

use std::{sync::Arc, time::Duration};

use weave_a2a::{
    AgentCard, Call, Error, ErrorKind, Handler, Message, Request, Response, TaskPage, Timestamp, async_trait,
};
use weave_id::SpiffeId;
use weave_identity::VerifiedPeer;
use weave_tasks::{Caller, Engine, Origin, Renewal};

use self::chain::Checked;
pub(crate) use self::chain::EXPIRED as CHAIN_EXPIRED;
use crate::{
    approvals::desk::Desk,
    capability::{Job, Registered, Registry},
    card,
    checkpoint::Checkpoint,
    delegation::Delegation,
    executor::Capable,
    extensions::Extensions,
    handoff::{Admission, Handoffs, Hold},
    pass::{Memo, NoPass, Pass},
    push,
    signing::{OwnCard, sign_card},
    vigil::Subject,
};

/// Weave's own JSON-RPC methods, for a [`Server`](weave_a2a::Server::custom_methods) that passes them on.
pub const OWN_METHODS: &[&str] = &[crate::approvals::LIST, crate::approvals::DECIDE, crate::health::METHOD];

pub(crate) struct Guard {
    pub(crate) checkpoint: Arc<Checkpoint>,
    pub(crate) card: OwnCard,
    pub(crate) extensions: Extensions,
    pub(crate) throttle: crate::throttle::Throttle,
    pub(crate) signatures: Option<crate::message_signing::SignatureCheck>,
    pub(crate) engine: Engine<Capable>,
    pub(crate) handoffs: Option<Handoffs>,
}

/// A caller whose request was permitted. Its fields are private, so only the guard can make one.
pub(crate) struct Admitted {
    pass: Pass,
    work: Option<(Arc<Registered>, Job)>,
    renewal: Option<Renewal>,
    hold: Option<Hold>,
}

#[async_trait]
impl Handler<VerifiedPeer> for Guard {
    async fn handle(&self, call: Call<VerifiedPeer>, request: Request) -> Result<Response, Error> {
        let turn = self.throttle.admit(call.caller.id(), &request)?;
        self.decide_and_serve(call, request).await.map(|response| turn.lasting_through(response))
    }
}

impl Guard {
    pub(crate) async fn tasks_health(&self) -> Result<(), String> {
        self.engine.health()
    }

    pub(crate) async fn drain(&self, patience: Duration) {
        self.engine.drain(patience).await;
    }

    pub(crate) fn halt(&self) {
        self.engine.halt();
    }

    async fn decide_and_serve(
        &self,
        mut call: Call<VerifiedPeer>,
        mut request: Request,
    ) -> Result<Response, Error> {
        if request == Request::GetAgentCard {
            return self.card.signed().map(Response::Card).map_err(Error::internal);
        }
        let caller = call.caller.id().clone();
        if let Request::Custom(request) = request {
            if request.method() == crate::health::METHOD {
                return Box::pin(self.serve_health(&caller)).await.map(Response::Custom);
            }
            let desk = Desk { checkpoint: &self.checkpoint, engine: &self.engine, approver: &caller };
            return Box::pin(desk.serve(request)).await.map(Response::Custom);
        }
        let operation = request.operation().to_owned();
        let (mut subject, known) = self.subject(&caller, &request).await?;
        let sent_key = call.idempotency_key.clone();
        let Checked { delegation, renewal, is_only_repeat } = match (&mut request, &mut subject) {
            (Request::SendMessage(send) | Request::SendStreamingMessage(send), Some(subject)) => {
                let checked = self.check_chain(&mut call, &operation, send, subject, known).await?;
                self.check_signature(&call, sent_key.as_deref(), &operation, send, subject).await?;
                checked
            }
            _ => Default::default(),
        };
        let mut vigil = self.checkpoint.vigil(&caller, request.operation(), subject.as_ref()).await?;
        let permit = vigil.decide(&request).await?;

        // A webhook that comes with a message needs the same right as one that comes alone.
        if request.as_send().is_some_and(|send| send.configuration.task_push_notification_config.is_some()) {
            self.checkpoint.vigil(&caller, push::OPERATION, subject.as_ref()).await?.check().await?;
        }

        // Only a permitted caller learns what else is wrong with its message.
        let extensions = self.extensions.activate(&caller, &call.extensions, request.as_send())?;
        if matches!(request, Request::GetExtendedAgentCard(_)) {
            return Ok(Response::Card(self.extended_card(&caller).await?.into()));
        }
        let work = match (request.as_send(), subject) {
            (Some(send), Some(subject)) if send.message.task_id.is_some() => {
                Registry::check_follow_up(&send.message, &subject.action)?;
                None
            }
            (Some(send), Some(subject)) => {
                let capability = self.checkpoint.registry.select(&send.message)?;
                capability.check_files(&send.message)?;
                Some((capability.clone(), capability.prepare(&subject.arguments)?))
            }
            _ => None,
        };
        let work = work.filter(|_| !is_only_repeat);
        let admission = match &mut request {
            Request::SendMessage(send) | Request::SendStreamingMessage(send) => {
                let budget = delegation.rights.budget;
                Box::pin(self.admit_handoff(&call, sent_key.as_deref(), send, &vigil, budget)).await?
            }
            _ => Admission::NotNeeded,
        };
        let (work, handoff, hold) = match admission {
            Admission::NotNeeded => (work, None, None),
            Admission::Repeat => (None, None, None),
            Admission::Granted(granted, hold) => (work, Some(granted), Some(hold)),
        };
        let admitted = Admitted {
            pass: Pass {
                caller: caller.clone(),
                permit,
                memo: Memo { operation, extensions, delegation, handoff },
            },
            work,
            renewal,
            hold,
        };
        match vigil.keep(self.engine.handle(call.with_caller(admitted), request)).await? {
            Response::Tasks(page) => self.permitted_tasks(&caller, page).await.map(Response::Tasks),
            other => Ok(other),
        }
    }

    /// Looks a task up under its caller before policy is asked, so that another's looks exactly like none.
    async fn subject(
        &self,
        caller: &SpiffeId,
        request: &Request,
    ) -> Result<(Option<Subject>, Option<Delegation>), Error> {
        if let Some(task) = request.task_id() {
            let origin = self.engine.origin(caller.as_str(), task).await?;
            let delegation = Memo::of(&origin)?.delegation;
            return Ok((Some(self.checkpoint.subject_of(&origin, &delegation)), Some(delegation)));
        }
        let subject = request.as_send().map(|send| {
            let action = self.checkpoint.registry.action(&send.message).unwrap_or(request.operation());
            self.checkpoint.subject(action.into(), &send.message)
        });
        Ok((subject, None))
    }

    /// Asks, for each skill, about a send with no input.
    async fn extended_card(&self, caller: &SpiffeId) -> Result<AgentCard, Error> {
        let mut open = Vec::new();
        for info in self.checkpoint.registry.infos() {
            let subject = self.checkpoint.subject(info.name().into(), &Message::default());
            let check =
                async { self.checkpoint.vigil(caller, "SendMessage", Some(&subject)).await?.check().await };
            if check.await.is_ok() {
                open.push(info.name());
            }
        }
        sign_card(card::narrowed(&self.card.unsigned, &open), &self.card.identity).map_err(Error::internal)
    }

    /// A listing must not show a task whose capability is now closed to the caller.
    async fn permitted_tasks(&self, caller: &SpiffeId, mut page: TaskPage) -> Result<TaskPage, Error> {
        for task in std::mem::take(&mut page.tasks) {
            let check = async {
                let origin = self.engine.origin(caller.as_str(), &task.id).await?;
                self.checkpoint.check_task(caller, "ListTasks", &origin).await
            };
            match check.await {
                Ok(()) => page.tasks.push(task),
                Err(error)
                    if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::TaskNotFound) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(page)
    }
}

impl Admitted {
    /// Puts a durable task's first message through the guard again, before its handler runs again.
    pub(crate) async fn again(checkpoint: &Checkpoint, owner: &str, origin: &Origin) -> Result<Self, NoPass> {
        let pass = Pass::again(checkpoint, owner, origin).await?;
        let registered =
            (checkpoint.registry.get(&origin.action).filter(|found| found.capability.is_durable))
                .ok_or_else(|| NoPass::Refused("the agent has no durable capability of its name".into()))?;
        if registered.capability.handoff.is_some() && pass.memo.handoff.is_none() {
            return Err(NoPass::Refused("its capability now takes only handoffs".into()));
        }
        let job = (registered.prepare(&registered.arguments(&origin.message)))
            .map_err(|_| NoPass::Refused("its input does not fit the capability as it is now".into()))?;
        Ok(Self { pass, work: Some((registered.clone(), job)), renewal: None, hold: None })
    }

    pub(crate) fn capability(&self) -> Option<&Registered> {
        self.work.as_ref().map(|(capability, _)| &**capability)
    }

    pub(crate) fn take_hold(&mut self) -> Option<Hold> {
        self.hold.take()
    }

    pub(crate) fn into_parts(self) -> (Pass, Option<(Arc<Registered>, Job)>) {
        (self.pass, self.work)
    }
}

impl Caller for Admitted {
    fn owner(&self) -> &str {
        self.pass.caller.as_str()
    }

    fn action(&self) -> &str {
        self.capability().map_or("", |capability| capability.info().name())
    }

    fn is_durable(&self) -> bool {
        self.capability().is_some_and(|registered| registered.capability.is_durable)
    }

    fn time_limit(&self) -> Option<Duration> {
        let delegated = self.pass.memo.delegation.rights.deadline.map(Timestamp::remaining);
        self.capability()?.capability.timeout.into_iter().chain(delegated).min()
    }

    fn memo(&self) -> serde_json::Value {
        let mut memo = self.pass.memo.clone();
        // Only a task that runs again needs its links again.
        if !self.is_durable() {
            memo.delegation.links.clear();
        }
        serde_json::json!(memo)
    }

    fn renewal(&self) -> Option<Renewal> {
        self.renewal.clone()
    }
}
