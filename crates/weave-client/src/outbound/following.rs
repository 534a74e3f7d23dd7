//! Following a child task to its end, and renewing its chain when it asks.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use weave_a2a::{Client, Error, ErrorKind, EventStream, GetTask, Task, TaskState, TaskStatus, Timestamp};
use weave_guard::chain::{awaits_renewal, spent_link};
use weave_tasks::{Child, Step};

use super::{
    CallError, call::Prepared, child::REQUEST_TIMEOUT, limit::Clock, monitor::Monitoring, signing::renewal,
};
use crate::ParentTask;

/// A stream has no end to its size; past this the child is asked for its whole task, which has one.
pub(super) const MAX_STREAMED_BYTES: usize = 32 << 20;
/// A durable parent streams its child this long, then asks now and then and holds nothing in between.
const STAY_ATTACHED: Duration = Duration::from_secs(60);
const POLL_PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(30));

/// The wait for a child that exists.
pub(super) struct Following<'a> {
    pub(super) call: &'a Prepared,
    pub(super) client: Client,
    pub(super) parent_task: &'a Arc<ParentTask>,
    pub(super) step: &'a Step,
    pub(super) child: &'a Child,
    pub(super) clock: Clock,
    pub(super) monitoring: Monitoring<'a>,
}

impl Following<'_> {
    pub(super) async fn until_over(mut self, stream: Option<(Task, EventStream)>) -> Result<Task, CallError> {
        self.monitoring.excuse_silence(self.clock.waits.since.is_some());
        if let Some((task, events)) = stream
            && let Some(task) = self.fold(task, events).await
        {
            return Ok(task);
        }
        let call = self.call;
        let outcome = call.monitor.unless_stopped(self.poll()).await.flatten();
        // Whatever comes next, our task no longer waits for this child.
        self.observe(&TaskStatus::default()).await?;
        outcome
    }

    /// `None` if the stream or the time gave out first.
    async fn fold(&mut self, mut task: Task, mut events: EventStream) -> Option<Task> {
        let may_park = self.parent_task.run.is_durable() && !self.call.monitor.stays_awake();
        let detach_at = self.clock.began.after(if may_park { STAY_ATTACHED } else { Duration::MAX });
        let (mut room, mut is_status) = (MAX_STREAMED_BYTES, true);
        loop {
            if is_status {
                self.observe(&task.status).await.ok()?;
            }
            if is_over(&task) {
                return timeout(REQUEST_TIMEOUT, self.client.with_answer(task)).await.ok()?.ok();
            }
            let patience = self.clock.deadline().min(detach_at).remaining();
            let hearing = async {
                if is_status {
                    self.renew(&task).await.ok()?;
                }
                self.monitoring.next(&mut events).await
            };
            let update = timeout(patience, hearing).await.ok()??;
            room = room.checked_sub(serde_json::to_vec(&update).ok()?.len())?;
            is_status = update.state().is_some();
            task.apply(update);
        }
    }

    /// Asks until the child is over. An outage of its agent, or of a policy, only uses up the time.
    async fn poll(&mut self) -> Result<Task, CallError> {
        loop {
            // A read has a time limit, which must not cut this wait short. Any failure shows in the read.
            self.call.await_person(self.parent_task).await.ok();
            let failure = match self.fetch().await {
                Ok(task) if is_over(&task) => return Ok(task),
                Ok(task) => {
                    self.observe(&task.status).await?;
                    self.monitoring.look(Some(&task)).await?;
                    self.renew(&task).await?;
                    None
                }
                Err(CallError::Unreachable(cause) | CallError::RateLimited(cause)) => {
                    self.monitoring.look(None).await?;
                    Some(cause)
                }
                Err(denied @ CallError::Denied { .. }) => {
                    self.bear(denied).await?;
                    None
                }
                Err(error) => return Err(error),
            };
            let (now, deadline) = (Timestamp::now(), self.clock.deadline());
            if now >= deadline {
                return Err(failure.map_or(CallError::TimedOut(self.clock.limit.duration), CallError::from));
            }
            let asked_to_wait = failure.and_then(|cause| cause.retry_after()).unwrap_or_default();
            let pause = (self.clock.age() / 20).clamp(POLL_PAUSES.0, POLL_PAUSES.1).max(asked_to_wait);
            self.monitoring.pause(self.step, now.after(pause).min(deadline)).await;
        }
    }

    /// To give up cancels the child. So while it waits for a person, only a denial that lasts ends the call.
    async fn bear(&mut self, denied: CallError) -> Result<(), CallError> {
        let (run, waits) = (&self.parent_task.run, &mut self.clock.waits);
        let since = *waits.denied_since.get_or_insert_with(Timestamp::now);
        if waits.since.is_none() || since.after(run.refusal_grace()) <= Timestamp::now() {
            return Err(denied);
        }
        Ok(run.save_waits(self.child, *waits).await?)
    }

    async fn fetch(&self) -> Result<Task, CallError> {
        let Prepared { outbound, route, subject, .. } = self.call;
        outbound.0.subjects.remember(&route.target, &self.child.task, subject.clone());
        let mut get = GetTask::from(self.child.task.clone());
        get.history_length = Some(0);
        let fetching = async { self.client.with_answer(self.client.get_task(get).await?).await };
        let fetched = timeout(REQUEST_TIMEOUT, fetching).await;
        Ok(fetched.map_err(|_| Error::new(ErrorKind::Unreachable, "no answer in time"))??)
    }

    async fn observe(&mut self, status: &TaskStatus) -> Result<(), CallError> {
        let was_denied = self.clock.waits.denied_since.take().is_some();
        if self.clock.observe(status) || was_denied {
            self.monitoring.excuse_silence(self.clock.waits.since.is_some());
            self.parent_task.run.save_waits(self.child, self.clock.waits).await?;
        }
        Ok(())
    }

    /// Gives the child a fresh chain if it asks for one, asking our own caller first if we must.
    async fn renew(&self, child: &Task) -> Result<(), CallError> {
        if !awaits_renewal(&child.status) {
            return Ok(());
        }
        self.parent_task.fresh_without(self.step, child.status.message.as_ref().and_then(spent_link)).await?;
        self.step.attached();
        let sent = timeout(
            REQUEST_TIMEOUT,
            self.client.send_message(renewal(child.id.clone(), &child.status).returning_immediately()),
        )
        .await;
        // Any other failure shows at the next look at the child.
        match sent.map(|sent| sent.map_err(CallError::from)) {
            Ok(Err(denied @ CallError::Denied { .. })) => Err(denied),
            _ => Ok(()),
        }
    }
}

/// Somebody else settles an approval, but a question is for us, and a call has no answer to give.
fn is_over(task: &Task) -> bool {
    task.status.state.is_terminal() || task.status.state == TaskState::InputRequired
}
