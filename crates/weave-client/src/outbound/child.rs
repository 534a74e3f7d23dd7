//! A call made by a task. Its task at the other agent is a child: found again after a restart, and canceled
//! with its parent.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::{
    Client, Error, ErrorKind, EventStream, Reply, SendMessage, Task, TaskId, TaskState, Timestamp, Update,
};
use weave_guard::Subject;
use weave_tasks::{Child, Clearance, Run, Step, WaitingWork, fingerprint};

use super::{
    CallError, CallOptions,
    call::{Prepared, output},
    cancel::{child_of, task_with_message},
    following::Following,
    limit::{Clock, Limit},
    person_token::is_person_away,
    recorded::Recorded,
};
use crate::{ParentTask, Side};

/// A call that ends sooner was no wait, and policy is not asked again after it.
pub(super) const BRIEF: Duration = Duration::from_secs(1);
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Start {
    Child { task: TaskId, at: Timestamp, budget: Option<u32> },
    Over(Recorded),
}

pub(super) enum Opened {
    Child(Box<Task>, Option<EventStream>),
    Answered(Box<Reply>),
}

/// Has the child canceled if its call is dropped, as the loser of a race is.
pub(super) struct AbandonOnDrop<'a> {
    parent: &'a Run,
    child: Option<Child>,
}

impl Prepared {
    pub(super) async fn run_as_child(
        self,
        parent_task: &Arc<ParentTask>,
        mut options: CallOptions,
        limit: Limit,
    ) -> Result<Value, CallError> {
        let parent = &parent_task.run;
        let (step, mut child) = self.step_and_child("call", parent, &mut options);
        let open_call = AbandonOnDrop::new(parent, &child);
        let (mut stream, recorded) = (None, step.recorded().await);
        let is_replay = recorded.is_some();
        let start = match recorded {
            Some(start) => start,
            None => {
                let (at, opened) = self.start(parent_task, &step, &child, &mut options, limit, false).await?;
                let start = match opened {
                    Ok(Opened::Child(task, events)) => {
                        let start =
                            Start::Child { task: task.id.clone(), at, budget: options.narrowed_to.budget };
                        stream = events.map(|events| (*task, events));
                        start
                    }
                    Ok(Opened::Answered(reply)) => Start::Over(output(*reply).try_into()?),
                    Err(error) => {
                        // A send whose answer was lost may have started it.
                        parent.abandon(&child).await?;
                        Start::Over(Err(error).try_into()?)
                    }
                };
                step.record(start).await?
            }
        };
        let began = match start {
            Start::Over(result) => return open_call.close(result),
            Start::Child { task, at, budget } => {
                (child.task, options.narrowed_to.budget) = (task, budget);
                at
            }
        };

        let end = step.then("end");
        if let Some(result) = end.recorded().await {
            return open_call.close(result);
        }
        end.attached();
        let waits = if is_replay { parent.waits_of(&child).await? } else { Default::default() };
        let following = Following {
            call: &self,
            client: self.client(&options, limit, began),
            parent_task,
            step: &end,
            child: &child,
            clock: Clock { limit, began, waits },
            monitoring: self.monitor.begin(),
        };
        let task = following.until_over(stream).await;
        // A stop may have cut a wait short, and the task must not park before the child is canceled.
        end.attached();
        if Timestamp::now() >= began.after(BRIEF) {
            parent.wake().await;
        }
        let has_ended = match &task {
            Ok(task) => task.status.state.is_terminal(),
            Err(_) => self.cancel(&child, parent, &options).await?,
        };
        if task.as_ref().is_ok_and(|task| task.status.state == TaskState::Failed) {
            // Its operator may run it again, and a later task can then follow it. The call's result is the same anyway.
            let (owned, origin) =
                (parent_task.children_at(&self.route.target), options.origin_of(&self.subject));
            Box::pin(owned.claim(&child.task, &origin, Some(TaskState::Failed), false)).await.ok();
        }
        let result = Recorded::try_from(task.and_then(|task| output(Reply::Task(task))))?;
        open_call.close(match has_ended {
            true => end.record_end_of(&child, result).await?,
            false => end.record(result).await?,
        })
    }

    /// The call's step, and the child that `options` now have its send stored as.
    pub(super) fn step_and_child(
        &self,
        kind: &str,
        parent: &Run,
        options: &mut CallOptions,
    ) -> (Step, Child) {
        // The input is in the name, so that parallel calls to one capability cannot get each other's results.
        let Subject { action, arguments, .. } = &self.subject;
        let name = format!("{kind} {} {action} {}", self.route.target, fingerprint(&arguments.to_value()));
        let step = parent.step(&self.monitor.step_name(name));
        let child = child_of(&self.route.target, &self.subject, &step.idempotency_key());
        (options.purse, options.child) = (Some(child.key.clone()), Some(Arc::new(child.clone())));
        (options.renews_by_itself, options.waits_by_itself) = (true, true);
        (step, child)
    }

    /// Funds and makes the send, after any approvals that policy demands, and says when it began. The outer error is our
    /// own task's, and is not to be recorded.
    pub(super) async fn start(
        &self,
        parent_task: &Arc<ParentTask>,
        step: &Step,
        child: &Child,
        options: &mut CallOptions,
        limit: Limit,
        detaches: bool,
    ) -> Result<(Timestamp, Result<Opened, CallError>), CallError> {
        let (key, budget) = (step.idempotency_key(), options.narrowed_to.budget);
        let work = WaitingWork { name: &key, user: None };
        let mut asked_at = None;
        // The requests of an earlier run stand, even if policy no longer demands them.
        if step.has_started() {
            let waiting = self.monitor.unless_stopped(Box::pin(step.await_approvals(work, &[])));
            match waiting.await {
                Ok(clearance) => {
                    let Clearance { refusal, asked_at: since, .. } = clearance?;
                    if let Some(reason) = refusal {
                        let denied = CallError::Denied { side: Side::Caller, decision_id: None, reason };
                        return Ok((Timestamp::now(), Err(denied)));
                    }
                    asked_at = since;
                }
                Err(stopped) => return Ok((Timestamp::now(), Err(stopped))),
            }
        }
        parent_task.fresh(step).await?;
        let sent = if step.has_started() { parent_task.run.adopted(child).await? } else { None };
        step.start().await?;
        loop {
            let at = asked_at.filter(|_| limit.counts_waits).unwrap_or_else(Timestamp::now);
            if let Err(error) = self.fund(parent_task, options, &child.key).await {
                return Ok((at, Err(error)));
            }
            let client = match detaches {
                true => self.outbound.client_for(self.route.clone(), options.clone()),
                false => self.client(options, limit, at),
            };
            let client = client.with_idempotency_key(&child.key);
            let open = || self.open(&client, &child.key, sent.as_ref());
            let opened = self.monitor.with_retries(options, limit.duration, open).await;
            if opened.is_err() {
                options.give_back_share().await;
            }
            if matches!(&opened, Err(CallError::Protocol(error)) if is_person_away(error)) {
                (options.share, options.narrowed_to.budget) = (None, budget);
                match self.monitor.unless_stopped(self.await_person(parent_task)).await.flatten() {
                    Ok(()) => continue,
                    Err(error) => return Ok((at, Err(error))),
                }
            }
            let Err(CallError::NeedsApproval(call)) = opened else { return Ok((at, opened)) };
            (options.share, options.narrowed_to.budget) = (None, budget);
            let patience =
                if limit.counts_waits { at.after(limit.duration).remaining() } else { Duration::MAX };
            let waiting = Box::pin(parent_task.await_demands(step, work, &call, patience));
            match self.monitor.unless_stopped(waiting).await {
                Ok(answer) => match answer? {
                    Ok(since) => asked_at = since,
                    Err(refusal) => return Ok((at, Err(refusal.into()))),
                },
                Err(stopped) => return Ok((at, Err(stopped))),
            }
            options.approved.push(*call);
            parent_task.fresh(step).await?;
        }
    }

    /// `sent` is the child of a send that an earlier run made, whose outcome was not recorded.
    async fn open(&self, client: &Client, key: &str, sent: Option<&Child>) -> Result<Opened, CallError> {
        if let Some(sent) = sent
            && !self.outbound.0.is_built_on_weave(&self.route.target, client).await?
        {
            return Ok(Box::pin(find_again(client, sent)).await?);
        }
        let send = || -> SendMessage {
            let mut send = self.send();
            key.clone_into(&mut send.message.message_id);
            send
        };
        let (reply, events) = match client.send_streaming_message(send()).await {
            Ok(mut events) => match events.next().await.transpose()?.map(|event| event.update) {
                Some(Update::Task(task)) => (Reply::Task(task), Some(events)),
                Some(Update::Message(message)) => (Reply::Message(message), None),
                // Some servers skip the opening task. Asking for it then loses nothing.
                other => {
                    let mut task = Task::default();
                    task.id = other.as_ref().and_then(Update::task_id).cloned().unwrap_or_default();
                    (Reply::Task(task), None)
                }
            },
            Err(error) if error.kind() == ErrorKind::UnsupportedOperation => {
                (client.send_message(send().returning_immediately()).await?, None)
            }
            Err(error) => return Err(error.into()),
        };
        Ok(match reply {
            // Its answer may take another request, whose failure must not make us send again.
            Reply::Task(task) if task.lacks_answer() => {
                Opened::Child(Box::new(task), Some(futures::stream::empty().boxed()))
            }
            Reply::Task(task) if !task.status.state.is_terminal() => Opened::Child(Box::new(task), events),
            answered => Opened::Answered(Box::new(answered)),
        })
    }

    /// Says whether the child has ended. If not, its cancel is stored and tried again.
    async fn cancel(&self, child: &Child, parent: &Run, options: &CallOptions) -> Result<bool, CallError> {
        let has_ended = self.outbound.cancel_child(child, options.behalf(self.outbound.id())).await.is_ok();
        if !has_ended {
            parent.abandon(child).await?;
        }
        Ok(has_ended)
    }

    /// The child is told when we stop waiting, so that it ends even if we never come back to cancel it.
    fn client(&self, options: &CallOptions, limit: Limit, began: Timestamp) -> Client {
        let mut options = options.clone();
        let deadline = &mut options.narrowed_to.deadline;
        *deadline = deadline.iter().copied().chain([limit.latest_end(began).after(REQUEST_TIMEOUT)]).min();
        self.outbound.client_for(self.route.clone(), options)
    }
}

/// The agent would take a repeated send for a new one, so the first is found or the call fails.
async fn find_again(client: &Client, sent: &Child) -> Result<Opened, Error> {
    let mut task = Task::default();
    task.id = match sent.is_named() {
        true => sent.task.clone(),
        false => task_with_message(client, &sent.key)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::TaskNotFound => Error::new(
                    ErrorKind::ConnectionLost,
                    "we stopped before the agent answered; it may have acted, so the call is not made again",
                ),
                _ => error,
            })?
            .id,
    };
    Ok(Opened::Child(Box::new(task), None))
}

impl<'a> AbandonOnDrop<'a> {
    pub(super) fn new(parent: &'a Run, child: &Child) -> Self {
        Self { parent, child: Some(child.clone()) }
    }

    pub(super) fn close(mut self, result: Recorded) -> Result<Value, CallError> {
        self.child = None;
        result.into()
    }
}

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(child) = self.child.take() {
            self.parent.abandon_soon(child);
        }
    }
}
