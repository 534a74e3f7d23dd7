//! A call made by a task. Its task at the other agent is a child: found again after a restart, and canceled
//! with its parent.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;
use weave_a2a::{
    Client, Error, ErrorKind, EventStream, GetTask, Patience, Reply, Task, TaskId, Timestamp, Update,
};
use weave_tasks::{Child, Run, fingerprint};

use super::{
    CallError, Outbound,
    call::{Prepared, output},
    following::{Following, is_over},
    recorded::Recorded,
    watch::Watching,
};
use crate::{
    delegation::{Acting, Mandate},
    vigil::Subject,
};

/// A durable parent streams its child this long, then asks now and then and holds nothing in between.
const STAY_ATTACHED: Duration = Duration::from_secs(60);
const POLL_PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(30));
/// A call that ends sooner was no wait, and policy is not asked again after it.
const BRIEF: Duration = Duration::from_secs(1);
/// Enough to ride out a restart, and too few to open the circuit before the last.
const OPENING_RETRIES: usize = 4;
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Start {
    Child { task: TaskId, at: Timestamp, budget: Option<u32> },
    Over(Recorded),
}

enum Opened {
    Child(Box<Task>, Option<EventStream>),
    Answered(Box<Reply>),
}

impl Prepared {
    pub(super) async fn run_as_child(
        self,
        mandate: &Mandate,
        mut acting: Acting,
        limit: Duration,
    ) -> Result<Value, CallError> {
        let parent = &mandate.run;
        acting.renews_by_itself = true;
        // The input is in the name, so that parallel calls to one capability cannot get each other's results.
        let Subject { action, arguments, .. } = &self.subject;
        let name = format!("call {} {action} {}", self.route.target, fingerprint(arguments));
        let step = parent.step(&self.watch.step_name(name));
        acting.purse = Some(step.idempotency_key());
        let mut stream = None;
        let start = match step.recorded().await {
            Some(start) => start,
            None => {
                mandate.fresh(&step).await?;
                step.start().await?;
                let at = Timestamp::now();
                let key = step.idempotency_key();
                let opened = match self.fund(mandate, &mut acting, &key).await {
                    Ok(()) => {
                        let client = self.client(&acting, at.after(limit)).with_idempotency_key(key);
                        self.open_in_turn(&client, parent, limit).await?
                    }
                    Err(error) => Err(error),
                };
                let start = match opened {
                    Ok(Opened::Child(task, events)) => {
                        let start =
                            Start::Child { task: task.id.clone(), at, budget: acting.narrowed_to.budget };
                        stream = events.map(|events| (*task, events));
                        start
                    }
                    Ok(Opened::Answered(reply)) => Start::Over(output(*reply).try_into()?),
                    Err(error) => Start::Over(Err(error).try_into()?),
                };
                step.record(start).await?
            }
        };
        let (child, began) = match start {
            Start::Over(result) => return result.into(),
            Start::Child { task, at, budget } => {
                acting.narrowed_to.budget = budget;
                (self.child(task), at)
            }
        };

        let end = step.then("end");
        if let Some(result) = end.recorded::<Recorded>().await {
            return result.into();
        }
        end.attached();
        let following = Following { client: self.client(&acting, began.after(limit)), mandate, step: &end };
        let mut watching = self.watch.begin();
        let streamed = match stream {
            Some((task, events)) => {
                let may_park = parent.is_durable() && !self.watch.stays_awake();
                let attached = if may_park { limit.min(STAY_ATTACHED) } else { limit };
                let folding = following.fold(task, events, &mut watching);
                timeout(began.after(attached).remaining(), folding).await.ok().flatten()
            }
            None => None,
        };
        let task = match streamed {
            Some(task) => Ok(task),
            None => {
                let polling = self.poll(&child, &following, &mut watching, began, limit);
                self.watch.unless_stopped(polling).await.flatten()
            }
        };
        // A stop may have cut a wait short, and the task must not park before the child is canceled.
        end.attached();
        if Timestamp::now() >= began.after(BRIEF) {
            parent.wake().await;
        }
        let has_ended = match &task {
            Ok(task) => task.status.state.is_terminal(),
            Err(_) => self.outbound.cancel_child(&child).await.is_ok(),
        };
        let result = Recorded::try_from(task.and_then(|task| output(Reply::Task(task))))?;
        if has_ended { end.record_end_of(&child, result).await? } else { end.record(result).await? }.into()
    }

    /// Waits out the callee's limits. The outer error is our own task's, and no result of the call.
    async fn open_in_turn(
        &self,
        client: &Client,
        parent: &Run,
        limit: Duration,
    ) -> Result<Result<Opened, CallError>, Error> {
        let (mut patience, until) = (Patience::new(limit), Timestamp::now().after(limit));
        loop {
            // Shielded, so that a child made just as its parent is dropped is still adopted or canceled. The
            // pause is not: a parent that is gone starts nothing.
            let opening = timeout(until.remaining(), self.clone().open(client.clone(), parent.clone()));
            let opened = parent.shielded(opening).await.map_err(Error::internal)?;
            let opened = opened.unwrap_or(Err(CallError::TimedOut(limit)));
            let Err(CallError::RateLimited(refusal)) = &opened else { return Ok(opened) };
            let Some(pause) = patience.pause_after(refusal) else { return Ok(opened) };
            if let Err(stopped) = self.watch.unless_stopped(tokio::time::sleep(pause)).await {
                return Ok(Err(stopped));
            }
        }
    }

    async fn open(self, client: Client, parent: Run) -> Result<Opened, CallError> {
        let retries = if parent.is_durable() { OPENING_RETRIES } else { 0 };
        let pauses =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(retries);
        let took_nothing =
            |error: &Error| matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Unavailable);
        let sending = (|| client.send_streaming_message(self.send())).retry(pauses).when(took_nothing);
        let (reply, events) = match sending.await {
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
                (client.send_message(self.send().returning_immediately()).await?, None)
            }
            Err(error) => return Err(error.into()),
        };
        match reply {
            Reply::Task(task) if !task.status.state.is_terminal() => {
                let child = self.child(task.id.clone());
                if !parent.adopt(&child).await? {
                    self.outbound.cancel_child(&child).await?;
                }
                Ok(Opened::Child(Box::new(task), events))
            }
            answered => Ok(Opened::Answered(Box::new(answered))),
        }
    }

    /// Asks until the child is over. An outage of its agent only uses up the time.
    async fn poll(
        &self,
        child: &Child,
        following: &Following<'_>,
        watching: &mut Watching<'_>,
        began: Timestamp,
        limit: Duration,
    ) -> Result<Task, CallError> {
        let mut get = GetTask::from(child.task.clone());
        get.history_length = Some(0);
        loop {
            self.outbound.0.subjects.remember(&self.route.target, &child.task, self.subject.clone());
            let mut asked_to_wait = Duration::ZERO;
            match timeout(REQUEST_TIMEOUT, following.client.get_task(get.clone()))
                .await
                .map(|got| got.map_err(CallError::from))
            {
                Ok(Ok(task)) if is_over(&task) => return Ok(task),
                Ok(Ok(task)) => {
                    watching.look(Some(&task)).await?;
                    following.renew(&task).await?;
                }
                Ok(Err(CallError::Unreachable(_))) | Err(_) => watching.look(None).await?,
                Ok(Err(CallError::RateLimited(refusal))) => {
                    asked_to_wait = refusal.retry_after().unwrap_or_default();
                    watching.look(None).await?;
                }
                Ok(Err(error)) => return Err(error),
            }
            let (now, deadline) = (Timestamp::now(), began.after(limit));
            if now >= deadline {
                return Err(CallError::TimedOut(limit));
            }
            let age = Duration::from_millis(now.unix_millis().abs_diff(began.unix_millis()));
            let pause = (age / 20).clamp(POLL_PAUSES.0, POLL_PAUSES.1).max(asked_to_wait);
            let next_look = now.after(pause).min(deadline);
            watching.pause(following.step, next_look).await;
        }
    }

    /// The child is told when we stop waiting, so that it ends even if we never come back to cancel it.
    fn client(&self, acting: &Acting, until: Timestamp) -> Client {
        let mut acting = acting.clone();
        let deadline = &mut acting.narrowed_to.deadline;
        *deadline = deadline.iter().copied().chain([until.after(REQUEST_TIMEOUT)]).min();
        self.outbound.acting(self.route.clone(), acting)
    }

    fn child(&self, task: TaskId) -> Child {
        Child::new(self.route.target.as_str(), &*self.subject.action, task)
    }
}

impl Outbound {
    /// Fails only if trying again might help.
    pub(crate) async fn cancel_child(&self, child: &Child) -> Result<(), Error> {
        let route = self.route(&child.agent).map_err(Error::internal)?;
        let subject = Subject {
            action: child.action.as_str().into(),
            arguments: Default::default(),
            behalf: Default::default(),
        };
        self.0.subjects.remember(&route.target, &child.task, subject);
        let canceled = timeout(REQUEST_TIMEOUT, self.guarded(route).cancel_task(child.task.clone())).await;
        match canceled.map_err(|_| Error::new(ErrorKind::Unreachable, "no answer in time"))? {
            Err(error) if !matches!(CallError::from(error.clone()), CallError::Protocol(_)) => Err(error),
            _ => Ok(()),
        }
    }
}
