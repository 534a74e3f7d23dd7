//! What a task can do with one that an earlier call of the same owner has started.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weave_a2a::{Client, Error, ErrorKind, GetTask, Reply, Request, Task, TaskId, Timestamp};
use weave_tasks::{Child, Step, fingerprint};

use super::{
    CallError, CallMonitor, CallOptions, Outbound, Route,
    call::{Prepared, output, typed},
    child::{AbandonOnDrop, BRIEF},
    following::Following,
    guard::OutboundGuard,
    limit::{Clock, Limit},
    recorded::Recorded,
};
use crate::ParentTask;

/// A task at another agent that was [detached](super::PendingCall::detach).
///
/// Only [`cancel`](Self::cancel) cancels it: no timeout does, no drop, and no end of the task that follows it.
/// In a durable task each method is journaled.
#[must_use = "nothing is asked until one of its methods is awaited"]
pub struct FollowedTask {
    follower: Result<Follower, CallError>,
}

/// The wait for a followed task's output. Await it.
#[must_use = "nothing is asked until it is awaited"]
pub struct PendingOutput<O> {
    follower: Result<Follower, CallError>,
    output: PhantomData<fn() -> O>,
}

struct Follower {
    outbound: Outbound,
    route: Route,
    task: TaskId,
    parent_task: Arc<ParentTask>,
    limit: Limit,
}

impl Outbound {
    /// The task of that ID at `target`, as `parent_task` may see it. Unless it was started for the same caller and
    /// chain, it is not found.
    pub fn follow(&self, target: &str, task: TaskId, parent_task: Arc<ParentTask>) -> FollowedTask {
        let limit = Limit { duration: self.0.settings.call_timeout, counts_waits: false };
        let follower = |route| Follower { outbound: self.clone(), route, task, parent_task, limit };
        FollowedTask { follower: self.route(target).map(follower) }
    }
}

impl FollowedTask {
    /// Waits for its output as a call does, within the same default limit.
    pub fn output<O: DeserializeOwned>(self) -> PendingOutput<O> {
        PendingOutput { follower: self.follower, output: PhantomData }
    }

    /// Reads it as it is now, with no history.
    pub async fn get(self) -> Result<Task, CallError> {
        self.follower?.ask(false).await
    }

    /// Cancels it, and gives it as it then is. One that had ended is given as it ended, so look at its state.
    pub async fn cancel(self) -> Result<Task, CallError> {
        self.follower?.ask(true).await
    }
}

impl<O> PendingOutput<O> {
    /// Gives up after this long in all, even if the task waits for a person.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.within(Limit { duration: timeout, counts_waits: true })
    }

    /// Gives up after this long, not counting the time that the task waits for a person.
    pub fn work_timeout(self, timeout: Duration) -> Self {
        self.within(Limit { duration: timeout, counts_waits: false })
    }

    fn within(self, limit: Limit) -> Self {
        Self { follower: self.follower.map(|follower| Follower { limit, ..follower }), ..self }
    }
}

impl<O: DeserializeOwned + 'static> IntoFuture for PendingOutput<O> {
    type Output = Result<O, CallError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { typed(self.follower?.wait().await?) })
    }
}

impl Follower {
    async fn wait(self) -> Result<Value, CallError> {
        let (parent, step) = (&self.parent_task.run, self.step("follow"));
        // It is stored with the parent only to keep the call's clock, and to show when it waits for a person.
        let mut child = Child::new(self.route.target.as_str(), "", self.task.clone());
        (child.key, child.is_detached) = (step.idempotency_key(), true);
        let open_call = AbandonOnDrop::new(parent, &child);
        let began = match step.recorded().await {
            Some(began) => began,
            None => step.record(Timestamp::now()).await?,
        };
        let end = step.then("end");
        if let Some(result) = end.recorded().await {
            return open_call.close(result);
        }
        end.attached();
        let following = async {
            let (call, guard) = self.find(&Request::GetTask(self.get())).await?;
            parent.adopt(&child).await?;
            let following = Following {
                call: &call,
                client: Client::new(guard),
                parent_task: &self.parent_task,
                step: &end,
                child: &child,
                clock: Clock { limit: self.limit, began, waits: parent.waits_of(&child).await? },
                monitoring: call.monitor.begin(),
            };
            output(Reply::Task(self.noted(following.until_over(None).await?).await))
        };
        let result = Box::pin(following).await;
        end.attached();
        if Timestamp::now() >= began.after(BRIEF) {
            parent.wake().await;
        }
        open_call.close(end.record_end_of(&child, Recorded::try_from(result)?).await?)
    }

    async fn ask(self, cancels: bool) -> Result<Task, CallError> {
        let (step, request) = match cancels {
            true => (self.step("cancel"), Request::CancelTask(self.task.clone().into())),
            false => (self.step("get"), Request::GetTask(self.get())),
        };
        let result = match step.recorded::<Recorded>().await {
            Some(result) => result,
            None => {
                let asking = async {
                    let guard = self.find(&request).await?.1;
                    let task = self.patiently(|| self.ask_once(&guard, cancels)).await?;
                    Ok(json!(self.noted(task).await.with_history_length(Some(0))))
                };
                step.record(Recorded::try_from(Box::pin(asking).await)?).await?
            }
        };
        Ok(serde_json::from_value(Result::<Value, CallError>::from(result)?).map_err(Error::internal)?)
    }

    async fn ask_once(&self, guard: &OutboundGuard, cancels: bool) -> Result<Task, Error> {
        let client = Client::new(guard.clone());
        if cancels {
            match client.cancel_task(self.task.clone()).await {
                // An earlier run of this step may be what ended it.
                Err(error) if error.kind() == ErrorKind::TaskNotCancelable => {
                    let task = client.get_task(self.get()).await?;
                    return if task.status.state.is_terminal() { Ok(task) } else { Err(error) };
                }
                outcome => return outcome,
            }
        }
        let task = client.with_answer(client.get_task(self.get()).await?).await?;
        Ok(guard.renewed(task).await)
    }

    /// The call as it was first made, so that policy sees the same action and arguments.
    async fn find(&self, request: &Request) -> Result<(Prepared, OutboundGuard), CallError> {
        let owned = self.parent_task.children_at(&self.route.target);
        let origin = self.patiently(|| owned.origin(&self.task)).await?;
        let mut guard = self.outbound.guard(self.route.clone(), self.options());
        let subject = guard.take_up(&origin, request).await?;
        let (outbound, route) = (self.outbound.clone(), self.route.clone());
        Ok((Prepared { outbound, route, subject, monitor: CallMonitor::default() }, guard))
    }

    async fn patiently<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let attempt = || futures::TryFutureExt::err_into(attempt());
        CallMonitor::default().with_retries(&self.options(), self.limit.duration, attempt).await
    }

    async fn noted(&self, task: Task) -> Task {
        // If this fails, the record is only kept for longer than it need be.
        self.parent_task.children_at(&self.route.target).note(&self.task, task.status.state).await.ok();
        task
    }

    fn options(&self) -> CallOptions {
        CallOptions { renews_by_itself: true, ..CallOptions::unjournaled(Some(self.parent_task.clone())) }
    }

    fn get(&self) -> GetTask {
        let mut get = GetTask::from(self.task.clone());
        get.history_length = Some(0);
        get
    }

    /// The ID may be a caller's text, of any length.
    fn step(&self, kind: &str) -> Step {
        self.parent_task.run.step(&format!("{kind} {} {}", self.route.target, fingerprint(&json!(self.task))))
    }
}

impl std::fmt::Debug for FollowedTask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FollowedTask").finish_non_exhaustive()
    }
}

impl<O> std::fmt::Debug for PendingOutput<O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingOutput").finish_non_exhaustive()
    }
}
