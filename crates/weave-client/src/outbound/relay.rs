//! Requests that another program wrote, sent as ours.
//!
//! A replay of the parent does not make them again, so nothing about them goes in its journal.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;
use weave_a2a::{Call, Client, Error, ErrorKind, Handler, Reply, Request, Response, TaskId};
use weave_guard::{
    Subject,
    chain::{CAPABILITY_REFUSAL, awaits_renewal},
    quota,
};
use weave_id::SpiffeId;

use super::{
    CallOptions, Outbound, Route,
    adoption::{seen_through, settled},
    cancel::child_of,
    guard::OutboundGuard,
    outage::opened,
    tracker::Tracker,
};
use crate::{
    BudgetError, ParentTask,
    budget::{Portion, Share},
    children::{ChildOrigin, OwnedChildren},
};

/// How long a detached send is awaited once nobody wants its answer, so that its task is recorded all the same.
const LATE_ANSWER: Duration = Duration::from_secs(10);

/// One request to one agent.
pub struct Relay(OutboundGuard);

/// How a relayed send starts its task.
#[derive(Debug, Clone, Copy)]
pub struct StartTerms {
    /// Its budget in cents. `None` gives it half of what is left of the parent's.
    pub budget: Option<u32>,
    /// Whether it goes on when its parent has ended.
    pub is_detached: bool,
}

impl Outbound {
    /// Prepares to send another program's request to `target`, as a call of `parent_task` if there is one.
    pub fn relay(&self, target: &SpiffeId, parent_task: Option<Arc<ParentTask>>) -> Relay {
        let route = Route { binding: self.0.settings.bindings.get(target).copied(), target: target.clone() };
        Relay(self.guard(route, CallOptions::unjournaled(parent_task)))
    }
}

impl Relay {
    /// Waits for the approvals that our policy demands only until `give_up` is canceled. Nothing is sent then, the
    /// error is [`NeedsApproval`](crate::CallError::NeedsApproval), and the same send finds its requests later.
    #[must_use]
    pub fn waiting_until(mut self, give_up: Option<CancellationToken>) -> Self {
        self.0.options.give_up = give_up;
        self
    }

    /// Makes a send that starts a task, and records that task among `owned`.
    pub async fn start(
        mut self,
        owned: OwnedChildren,
        terms: StartTerms,
        mut call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        let subject = self.0.subject(&request).await?.ok_or_else(|| Error::unsupported(&request))?;
        // A repeated send finds the money that was set aside the first time.
        let purse = call.idempotency_key.get_or_insert_with(|| TaskId::generate().to_string()).clone();
        match terms.is_detached {
            true => owned.check_room().await?,
            false => self.0.options.child = Some(Arc::new(child_of(&self.0.route.target, &subject, &purse))),
        }
        let share = self.fund(&purse, terms.budget, &request, &subject).await?;
        let options = &mut self.0.options;
        (options.narrowed_to.budget, options.purse) = (terms.budget, Some(purse));
        options.take_share(share);
        let origin = options.origin_of(&subject);
        options.subject = Some(subject);
        let tracker = Tracker { detaches: terms.is_detached, ..self.tracker(owned, origin, None) };
        let response = match terms.is_detached {
            true => Box::pin(self.send_detached(tracker, call, request)).await,
            false => async { tracker.over(self.0.through_outages(call, request).await?).await }.await,
        };
        if response.is_err() {
            self.0.options.give_back_share().await;
        }
        response
    }

    /// Makes a request about the task among `owned` that `origin` started.
    pub async fn follow_up(
        mut self,
        owned: OwnedChildren,
        origin: ChildOrigin,
        call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        self.0.take_up(&origin, &request).await?;
        let tracker = self.tracker(owned, origin, request.task_id().cloned());
        let response = match self.0.through_outages(call, request).await? {
            Response::Task(task) => Response::Task(self.0.renewed(task).await),
            other => other,
        };
        tracker.over(response).await
    }

    /// Makes a request that is about no task.
    pub async fn pass(self, call: Call<()>, request: Request) -> Result<Response, Error> {
        self.0.handle(call, request).await
    }

    /// Audits a refusal that is not policy's.
    pub async fn refuse(&self, request: &Request, reason: &str) -> Error {
        self.0.refuse_about(request, None, reason).await
    }

    /// Only its record leads to this task. So the task is asked for at once, even by a blocking send, and is
    /// recorded even if the request is dropped meanwhile.
    async fn send_detached(
        &self,
        tracker: Tracker,
        call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        let (mut first, mut blocking) = (request.clone(), None);
        if let Request::SendMessage(send) = &mut first
            && !std::mem::replace(&mut send.configuration.return_immediately, true)
        {
            blocking = Some(send.configuration.history_length);
        }
        let (guard, first_call, recording) = (self.0.clone(), call.clone(), tracker.clone());
        let starting = async move {
            opened(recording.over(guard.through_outages(first_call, first).await?).await?).await
        };
        let parent = self.0.options.parent_task.as_ref().map(|parent_task| &parent_task.run);
        let started = seen_through(parent, LATE_ANSWER, quota::limited(Box::pin(starting))).await?;
        let (task, history_length) = match (started, blocking) {
            (Response::Reply(Reply::Task(task)), Some(history_length))
                if !task.status.state.is_settled() || awaits_renewal(&task.status) =>
            {
                (task, history_length)
            }
            (response, _) => return Ok(response),
        };
        let tracker = Tracker { recorded: Some(task.id.clone()), ..tracker };
        let response = match self.0.remote.is_resumable() {
            true => self.0.repeat_through_outages(call, request).await?,
            false => {
                let task = settled(&Client::new(self.0.clone()), task, history_length).await?;
                Response::Reply(Reply::Task(task))
            }
        };
        tracker.over(response).await
    }

    fn tracker(&self, owned: OwnedChildren, origin: ChildOrigin, recorded: Option<TaskId>) -> Tracker {
        let (agent, parent_task) = (self.0.route.target.clone(), self.0.options.parent_task.clone());
        Tracker { owned, origin, agent, parent_task, detaches: false, recorded, had_ended: None }
    }

    async fn fund(
        &self,
        purse: &str,
        cents: Option<u32>,
        request: &Request,
        subject: &Subject,
    ) -> Result<Option<Arc<Share>>, Error> {
        let parent_task = self.0.options.parent_task.as_ref();
        let Some(parent_task) =
            parent_task.filter(|parent_task| parent_task.delegation.rights.budget.is_some())
        else {
            return Ok(None);
        };
        // A call that cannot leave, or must wait for a renewal, should not hold money that others could use.
        self.0.decide(request).await?;
        self.0.options.confirm().await?;
        match parent_task.set_aside(purse, Portion::new(cents, 0)).await {
            Ok(share) => Ok(share),
            Err(refusal @ (BudgetError::Exhausted { .. } | BudgetError::KeyReused)) => {
                Err(self.0.refuse_about(request, Some(subject), &refusal.to_string()).await)
            }
            Err(error) => Err(Error::new(ErrorKind::Unavailable, error.to_string()).with_source(error)),
        }
    }
}

impl OutboundGuard {
    /// Makes the guard's calls continue the one that `origin` stands for, and gives what that was about.
    pub(super) async fn take_up(
        &mut self,
        origin: &ChildOrigin,
        request: &Request,
    ) -> Result<Subject, Error> {
        let subject = Subject::new(origin.action.as_str(), origin.arguments.clone());
        // The parent may be another task of the same caller, with fewer rights than the one that started it.
        let parent_task = self.options.parent_task.as_ref();
        if parent_task.is_some_and(|parent_task| !parent_task.delegation.rights.allows(&subject.action)) {
            return Err(self.refuse_about(request, Some(&subject), CAPABILITY_REFUSAL).await);
        }
        // Or with more, which a link that renews the chain must not hand to the callee.
        self.options.narrowed_to = origin.rights.clone().unwrap_or_default();
        self.options.narrowed_to.budget = origin.budget;
        (self.options.purse, self.options.subject) = (Some(origin.purse.clone()), Some(subject.clone()));
        if let Some(task) = request.task_id() {
            self.outbound.subjects.remember(&self.route.target, task, subject.clone());
        }
        Ok(subject)
    }

    pub(super) async fn refuse_about(
        &self,
        request: &Request,
        subject: Option<&Subject>,
        reason: &str,
    ) -> Error {
        let OutboundGuard { outbound, route, options, .. } = self;
        let behalf = options.behalf(outbound.policy.identity().id());
        let subject = subject.map(|subject| Subject { behalf, ..subject.clone() });
        outbound
            .decision(&route.target, request.operation(), subject.as_ref(), options.scope())
            .refuse(reason)
            .await
    }
}
