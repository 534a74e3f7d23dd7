//! The inbound guard: the only way from a verified peer to the task engine.

mod admitted;
mod behind;
mod chain;
mod listing;

use std::{pin::pin, sync::Arc, time::Duration};

use tracing::{Instrument, field};
use weave_a2a::{AgentCard, Call, Error, Handler, Message, Request, Response, async_trait};
use weave_id::SpiffeId;
use weave_identity::VerifiedPeer;
use weave_tasks::Engine;

pub(crate) use self::{admitted::Admitted, behind::Work, chain::EXPIRED as CHAIN_EXPIRED};
use self::{behind::Behind, chain::Checked};
use crate::{
    approvals::desk::Desk,
    bookmarks::Bookmarks,
    capability::Registry,
    card,
    checkpoint::Checkpoint,
    delegation::Delegation,
    executor::Capable,
    extensions::Extensions,
    handoff::{Admission, Handoffs},
    observe::{Exchange, Lineage, Scope},
    pass::{Memo, Pass},
    push,
    sidecar::Sidecar,
    signing::{OwnCard, sign_card},
    vigil::{Subject, is_denial},
};

/// Weave's own JSON-RPC methods, for a [`Server`](weave_a2a::Server::custom_methods) that passes them on.
#[doc(hidden)]
pub const OWN_METHODS: &[&str] = &[crate::approvals::LIST, crate::approvals::DECIDE, crate::health::METHOD];

pub(crate) struct Guard {
    pub(crate) checkpoint: Arc<Checkpoint>,
    pub(crate) card: OwnCard,
    pub(crate) extensions: Extensions,
    pub(crate) operations: crate::operation::Added,
    pub(crate) throttle: crate::throttle::Throttle,
    pub(crate) signatures: Option<crate::message_signing::SignatureCheck>,
    pub(crate) engine: Engine<Capable>,
    pub(crate) bookmarks: Bookmarks,
    pub(crate) handoffs: Option<Handoffs>,
    /// Does the work in place of capabilities.
    pub(crate) sidecar: Option<Arc<Sidecar>>,
}

#[async_trait]
impl Handler<VerifiedPeer> for Guard {
    async fn handle(&self, call: Call<VerifiedPeer>, request: Request) -> Result<Response, Error> {
        let (observers, caller) = (self.checkpoint.observers.as_ref(), call.caller.id());
        let scope = Scope::of_request(&request, call.trace.as_ref(), observers.map(|all| &**all));
        let exchange = observers.map(|observers| Exchange::inbound(observers, caller, &request, &scope));
        let span = tracing::info_span!(
            target: "weave_agent",
            "request",
            agent = %self.checkpoint.roster.own_id(),
            task_id = field::Empty,
            trace_id = %scope.trace.trace_id(),
            span_id = %scope.trace.span_id(),
        );
        let serving = async {
            let turn = self.throttle.admit(call.caller.id(), &request, self.engine.store_delay())?;
            self.decide_and_serve(call, request, &scope).await.map(|response| turn.lasting_through(response))
        };
        // Pinned here, since each wrapper would otherwise hold and copy the whole of it.
        let answer = scope.clone().around(pin!(serving)).instrument(span).await;
        match exchange {
            Some(exchange) => exchange.follow(answer),
            None => answer,
        }
    }
}

impl Guard {
    pub(crate) async fn tasks_health(&self) -> Result<(), String> {
        self.engine.health()
    }

    pub(crate) async fn drain(&self, patience: Duration) {
        self.engine.drain(patience).await;
        if let Some(sidecar) = &self.sidecar {
            sidecar.stop().await;
        }
    }

    pub(crate) fn halt(&self) {
        self.engine.halt();
        self.sidecar.iter().for_each(|sidecar| sidecar.halt());
    }

    async fn decide_and_serve(
        &self,
        mut call: Call<VerifiedPeer>,
        mut request: Request,
        scope: &Scope,
    ) -> Result<Response, Error> {
        let behind = self.behind(&request).await;
        if request == Request::GetAgentCard {
            return behind.card()?.signed().map(Response::Card).map_err(Error::internal);
        }
        let caller = call.caller.id().clone();
        if let Request::Custom(request) = request {
            if request.method() == crate::health::METHOD {
                return Box::pin(self.serve_health(&caller)).await.map(Response::Custom);
            }
            if let Some(operations) = self.operations.serving(request.method()) {
                let answer = self.checkpoint.serve_operation(operations, &call.caller, request);
                return Box::pin(answer).await.map(Response::Custom);
            }
            let desk = Desk {
                checkpoint: &self.checkpoint,
                engine: &self.engine,
                bookmarks: &self.bookmarks,
                approver: &caller,
            };
            return Box::pin(desk.serve(request)).await.map(Response::Custom);
        }
        self.resolve_alias(&caller, &mut request).await?;
        let operation = request.operation().to_owned();
        let (mut subject, known) = self.subject(&behind, &caller, &request).await?;
        self.note_subject(scope, &behind, &request, subject.as_ref());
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

        if let (Behind::Upstream(_), Some(send)) = (&behind, request.as_send()) {
            Box::pin(self.check_whole(&caller, &send.message, &vigil)).await?;
        }
        // A webhook that comes with a message needs the same right as one that comes alone.
        if request.as_send().is_some_and(|send| send.configuration.task_push_notification_config.is_some()) {
            Box::pin(async {
                self.checkpoint.vigil(&caller, push::OPERATION, subject.as_ref()).await?.check().await
            })
            .await?;
        }

        // Only a permitted caller learns what else is wrong with its message.
        let mut extensions = self.extensions.activate(&caller, &call.extensions, request.as_send())?;
        extensions.extend(behind.activate(&call.extensions));
        if matches!(request, Request::GetExtendedAgentCard(_)) {
            return Ok(Response::Card(
                Box::pin(self.extended_card(&behind.card()?.unsigned, &caller)).await?.into(),
            ));
        }
        if let Request::ListTasks(list) = request {
            return vigil
                .unless_refused(Box::pin(self.list_tasks(&caller, list)))
                .await?
                .map(Response::Tasks);
        }
        let work = match (request.as_send(), subject) {
            (Some(send), Some(subject)) if send.message.task_id.is_some() => {
                Registry::check_follow_up(&send.message, &subject.action)?;
                None
            }
            (Some(send), Some(subject)) => Some(behind.work(&send.message, &subject)?),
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
        let (mut work, handoff, hold) = match admission {
            Admission::NotNeeded => (work, None, None),
            Admission::Repeat => (None, None, None),
            Admission::Granted(granted, hold) => (work, Some(granted), Some(hold)),
        };
        let first_answer = match (&mut work, request.as_send()) {
            (Some(Work::Forward(forward)), Some(send)) => Some(forward.open(send)),
            _ => None,
        };
        let admitted = Admitted {
            envelope: behind.envelope(&request, &extensions),
            pass: Pass {
                caller: caller.clone(),
                permit,
                memo: Memo { operation, extensions, delegation, handoff, trace: scope.trace.child() },
            },
            work,
            renewal,
            hold,
            lineage: Some(Lineage::of(scope)),
        };
        let mut answer = self.engine.handle(call.with_caller(admitted), request);
        if let Some(first_answer) = first_answer {
            answer = Box::pin(async move { first_answer.or(answer.await?).await });
        }
        vigil.keep(answer).await
    }

    /// Looks a task up under its caller before policy is asked, so that another's looks exactly like none.
    async fn subject(
        &self,
        behind: &Behind<'_>,
        caller: &SpiffeId,
        request: &Request,
    ) -> Result<(Option<Subject>, Option<Delegation>), Error> {
        if let Some(task) = request.task_id() {
            let origin = self.engine.origin(caller.as_str(), task).await?;
            let delegation = Memo::of(&origin)?.delegation;
            return Ok((Some(self.checkpoint.subject_of(&origin, &delegation)), Some(delegation)));
        }
        let subject = request.as_send().map(|send| {
            let action = behind.action(&send.message).unwrap_or(request.operation());
            self.checkpoint.subject(action.into(), &send.message)
        });
        Ok((subject, None))
    }

    /// A task that a request names has been found by now, so only a first message can name what we do not have.
    fn note_subject(&self, scope: &Scope, behind: &Behind<'_>, request: &Request, subject: Option<&Subject>) {
        if let Some(task) = request.task_id() {
            scope.note_task(task);
            tracing::Span::current().record("task_id", field::display(task));
        }
        let Some(Subject { action, .. }) = subject.filter(|_| self.checkpoint.observers.is_some()) else {
            return;
        };
        let is_on = |card: &OwnCard| card.unsigned.skills.iter().any(|skill| skill.id == **action);
        if request.task_id().is_some() || self.checkpoint.knows(action) || behind.card().is_ok_and(is_on) {
            scope.note_capability(action);
        }
    }

    /// Asks, for each skill, about a send with no input.
    async fn extended_card(&self, card: &AgentCard, caller: &SpiffeId) -> Result<AgentCard, Error> {
        let mut open = Vec::new();
        for skill in &card.skills {
            let subject = self.checkpoint.subject(skill.id.as_str().into(), &Message::default());
            let check = async {
                self.checkpoint.vigil(caller, "SendMessage", Some(&subject)).await?.could_allow().await
            };
            match check.await {
                Ok(true) => open.push(skill.id.as_str()),
                Err(failure) if !is_denial(&failure) => return Err(failure),
                Ok(false) | Err(_) => {}
            }
        }
        sign_card(card::narrowed(card, &open), &self.card.identity).map_err(Error::internal)
    }
}
