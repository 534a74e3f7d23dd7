//! Requests that another program wrote, sent as ours.
//!
//! A replay of the parent does not make them again, so nothing about them goes in its journal.

use std::sync::Arc;

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::{
    Call, Error, ErrorKind, Handler, Reply, Request, Response, TaskId, TaskStatus, Timestamp, Update,
};
use weave_authz::{AuditLevel, Direction};
use weave_id::SpiffeId;
use weave_tasks::{Child, Waits, awaits_person};

use super::{
    Outbound, Route, Shared,
    cancel::{abridged, child_of},
    guard::Guard,
};
use crate::{
    BudgetError, awaits_renewal,
    budget::{Portion, Share},
    delegation::{Acting, CAPABILITY_REFUSAL, Mandate},
    vigil::{Subject, Vigil},
};

/// After a restart, policy sees a larger input as null on the task's later operations.
const MAX_KEPT_ARGUMENT_BYTES: usize = 16 << 10;

/// One request to one agent.
pub(crate) struct Relay(Guard);

/// What a task at another agent was started for, and with. Later operations on it are judged by this.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Errand {
    action: String,
    arguments: Value,
    budget: Option<u32>,
    purse: String,
}

impl Outbound {
    pub(crate) fn relay(&self, target: &SpiffeId, mandate: Option<Arc<Mandate>>) -> Relay {
        let route = Route { binding: self.0.settings.bindings.get(target).copied(), target: target.clone() };
        let acting = Acting { mandate, is_unjournaled: true, ..Acting::default() };
        Relay(Guard { outbound: self.0.clone(), remote: self.0.remote(&route), route, acting })
    }
}

impl Relay {
    /// Makes a send that starts a task, with a budget of `cents` or else half of what is left of the parent's.
    pub(crate) async fn start(
        mut self,
        cents: Option<u32>,
        mut call: Call<()>,
        request: Request,
    ) -> Result<(Errand, Response), Error> {
        let subject = self.0.subject(&request).await?.ok_or_else(|| Error::unsupported(&request))?;
        // A repeated send finds the money that was set aside the first time.
        let purse = call.idempotency_key.get_or_insert_with(|| TaskId::generate().to_string()).clone();
        self.0.acting.child = Some(Arc::new(child_of(&self.0.route.target, &subject, &purse)));
        let share = self.fund(&purse, cents, &request, &subject).await?;
        let budget = share.as_ref().map(|share| share.cents).or(cents);
        self.0.acting.take_share(share.clone());
        let arguments = Arc::unwrap_or_clone(abridged(&subject.arguments, MAX_KEPT_ARGUMENT_BYTES));
        let errand = Errand { action: subject.action.to_string(), arguments, budget, purse };
        self.take_up(&errand);
        let response = self.pass_and_track(call, request).await;
        if let Some(share) = share.filter(|_| response.is_err()) {
            share.give_back().await;
        }
        Ok((errand, response?))
    }

    /// Makes a request about the task that `errand` started.
    pub(crate) async fn follow_up(
        mut self,
        errand: Errand,
        call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        self.take_up(&errand);
        let subject = Subject {
            action: errand.action.into(),
            arguments: errand.arguments.into(),
            behalf: Default::default(),
        };
        // The parent may be another task of the same caller, with fewer rights than the one that started it.
        let mandate = self.0.acting.mandate.as_ref();
        if mandate.is_some_and(|mandate| !mandate.delegation.rights.allows(&subject.action)) {
            return Err(self.refuse_about(&request, Some(&subject), CAPABILITY_REFUSAL).await);
        }
        if let Some(task) = request.task_id() {
            self.0.outbound.subjects.remember(&self.0.route.target, task, subject.clone());
        }
        self.pass_and_track(call, request).await
    }

    pub(crate) async fn pass(self, call: Call<()>, request: Request) -> Result<Response, Error> {
        self.0.handle(call, request).await
    }

    /// Audits a refusal that is not policy's.
    pub(crate) async fn refuse(&self, request: &Request, reason: &str) -> Error {
        self.refuse_about(request, None, reason).await
    }

    /// Tells the parent what is seen of its child: that it is over, or that it waits for a person.
    async fn pass_and_track(self, call: Call<()>, request: Request) -> Result<Response, Error> {
        let response = self.0.handle(call, request).await?;
        let Guard { route, acting, .. } = self.0;
        let Some(parent) = acting.mandate else { return Ok(response) };
        match response {
            Response::Reply(Reply::Task(ref task)) | Response::Task(ref task) => {
                track(&parent, &route.target, &task.id, &task.status).await;
                Ok(response)
            }
            Response::Stream(mut events) => Ok(Response::Stream(Box::pin(async_stream::try_stream! {
                while let Some(event) = events.next().await.transpose()? {
                    match &event.update {
                        Update::Task(task) => track(&parent, &route.target, &task.id, &task.status).await,
                        Update::StatusUpdate(news) => {
                            track(&parent, &route.target, &news.task_id, &news.status).await;
                        }
                        _ => {}
                    }
                    yield event;
                }
            }))),
            other => Ok(other),
        }
    }

    fn take_up(&mut self, errand: &Errand) {
        self.0.acting.narrowed_to.budget = errand.budget;
        self.0.acting.purse = Some(errand.purse.clone());
    }

    async fn fund(
        &self,
        purse: &str,
        cents: Option<u32>,
        request: &Request,
        subject: &Subject,
    ) -> Result<Option<Arc<Share>>, Error> {
        let mandate = self.0.acting.mandate.as_ref();
        let Some(mandate) = mandate.filter(|mandate| mandate.delegation.rights.budget.is_some()) else {
            return Ok(None);
        };
        // A call that cannot leave, or must wait for a renewal, should not hold money that others could use.
        self.0.decide(request).await?;
        self.0.acting.confirm().await?;
        match mandate.set_aside(purse, Portion::new(cents, 0)).await {
            Ok(share) => Ok(share),
            Err(refusal @ (BudgetError::Exhausted { .. } | BudgetError::KeyReused)) => {
                Err(self.refuse_about(request, Some(subject), &refusal.to_string()).await)
            }
            Err(error) => Err(Error::new(ErrorKind::Unavailable, error.to_string()).with_source(error)),
        }
    }

    async fn refuse_about(&self, request: &Request, subject: Option<&Subject>, reason: &str) -> Error {
        let Guard { outbound, route, acting, .. } = &self.0;
        let Shared { enforcer, roster, .. } = &**outbound;
        let own_id = roster.own_id();
        let input =
            roster.input(Direction::Outbound, own_id.clone(), route.target.clone(), request.operation());
        let subject = subject.map(|subject| Subject { behalf: acting.behalf(own_id), ..subject.clone() });
        Vigil::new(
            outbound.witness(acting.scope()),
            enforcer,
            roster,
            input,
            subject.as_ref(),
            AuditLevel::default(),
        )
        .refuse(reason)
        .await
    }
}

async fn track(parent: &Mandate, agent: &SpiffeId, task: &TaskId, status: &TaskStatus) {
    let child = Child::new(agent.as_str(), "", task.clone());
    if status.state.is_terminal() {
        // If this fails, the parent's end only cancels a task that is over.
        parent.run.disown(&child).await.ok();
    } else if !awaits_renewal(status) {
        // A moment that stays the same for one status causes no further write.
        let since = awaits_person(status).then(|| status.timestamp.unwrap_or(Timestamp::from_unix_millis(0)));
        parent.run.save_waits(&child, Waits { since, ..Waits::default() }).await.ok();
    }
}
