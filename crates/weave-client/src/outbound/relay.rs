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
use weave_guard::{
    Subject,
    chain::{CAPABILITY_REFUSAL, awaits_renewal},
};
use weave_id::SpiffeId;
use weave_tasks::{Child, Waits, awaits_person};

use super::{
    CallOptions, Outbound, Route,
    cancel::{abridged, child_of},
    guard::OutboundGuard,
};
use crate::{
    BudgetError, ParentTask,
    budget::{Portion, Share},
};

/// After a restart, policy sees a larger input as null on the task's later operations.
const MAX_KEPT_ARGUMENT_BYTES: usize = 16 << 10;

/// One request to one agent.
pub struct Relay(OutboundGuard);

/// What a task at another agent was started for, and with. Later operations on it are judged by this.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChildOrigin {
    action: String,
    arguments: Value,
    budget: Option<u32>,
    purse: String,
}

impl Outbound {
    /// Prepares to send another program's request to `target`, as a call of `parent_task` if there is one.
    pub fn relay(&self, target: &SpiffeId, parent_task: Option<Arc<ParentTask>>) -> Relay {
        let route = Route { binding: self.0.settings.bindings.get(target).copied(), target: target.clone() };
        let options = CallOptions::unjournaled(parent_task);
        Relay(OutboundGuard { outbound: self.0.clone(), remote: self.0.remote(&route), route, options })
    }
}

impl Relay {
    /// Makes a send that starts a task, with a budget of `cents` or else half of what is left of the parent's.
    pub async fn start(
        mut self,
        cents: Option<u32>,
        mut call: Call<()>,
        request: Request,
    ) -> Result<(ChildOrigin, Response), Error> {
        let subject = self.0.subject(&request).await?.ok_or_else(|| Error::unsupported(&request))?;
        // A repeated send finds the money that was set aside the first time.
        let purse = call.idempotency_key.get_or_insert_with(|| TaskId::generate().to_string()).clone();
        self.0.options.child = Some(Arc::new(child_of(&self.0.route.target, &subject, &purse)));
        let share = self.fund(&purse, cents, &request, &subject).await?;
        let budget = share.as_ref().map(|share| share.cents).or(cents);
        self.0.options.take_share(share.clone());
        let arguments = abridged(&subject.arguments, MAX_KEPT_ARGUMENT_BYTES);
        let origin = ChildOrigin { action: subject.action.to_string(), arguments, budget, purse };
        self.take_up(&origin);
        let response = self.pass_and_track(call, request).await;
        if let Some(share) = share.filter(|_| response.is_err()) {
            share.give_back().await;
        }
        Ok((origin, response?))
    }

    /// Makes a request about the task that `origin` started.
    pub async fn follow_up(
        mut self,
        origin: ChildOrigin,
        call: Call<()>,
        request: Request,
    ) -> Result<Response, Error> {
        self.take_up(&origin);
        let subject = Subject {
            action: origin.action.into(),
            arguments: origin.arguments.into(),
            behalf: Default::default(),
        };
        // The parent may be another task of the same caller, with fewer rights than the one that started it.
        let parent_task = self.0.options.parent_task.as_ref();
        if parent_task.is_some_and(|parent_task| !parent_task.delegation.rights.allows(&subject.action)) {
            return Err(self.refuse_about(&request, Some(&subject), CAPABILITY_REFUSAL).await);
        }
        if let Some(task) = request.task_id() {
            self.0.outbound.subjects.remember(&self.0.route.target, task, subject.clone());
        }
        self.pass_and_track(call, request).await
    }

    /// Makes a request that is about no task.
    pub async fn pass(self, call: Call<()>, request: Request) -> Result<Response, Error> {
        self.0.handle(call, request).await
    }

    /// Audits a refusal that is not policy's.
    pub async fn refuse(&self, request: &Request, reason: &str) -> Error {
        self.refuse_about(request, None, reason).await
    }

    /// Tells the parent what is seen of its child: that it is over, or that it waits for a person.
    async fn pass_and_track(self, call: Call<()>, request: Request) -> Result<Response, Error> {
        let response = self.0.handle(call, request).await?;
        let OutboundGuard { route, options, .. } = self.0;
        let Some(parent) = options.parent_task else { return Ok(response) };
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

    fn take_up(&mut self, origin: &ChildOrigin) {
        self.0.options.narrowed_to.budget = origin.budget;
        self.0.options.purse = Some(origin.purse.clone());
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
                Err(self.refuse_about(request, Some(subject), &refusal.to_string()).await)
            }
            Err(error) => Err(Error::new(ErrorKind::Unavailable, error.to_string()).with_source(error)),
        }
    }

    async fn refuse_about(&self, request: &Request, subject: Option<&Subject>, reason: &str) -> Error {
        let OutboundGuard { outbound, route, options, .. } = &self.0;
        let behalf = options.behalf(outbound.policy.identity().id());
        let subject = subject.map(|subject| Subject { behalf, ..subject.clone() });
        outbound
            .decision(&route.target, request.operation(), subject.as_ref(), options.scope())
            .refuse(reason)
            .await
    }
}

async fn track(parent: &ParentTask, agent: &SpiffeId, task: &TaskId, status: &TaskStatus) {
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
