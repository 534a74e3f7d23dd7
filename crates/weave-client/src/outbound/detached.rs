//! A call whose task goes on when its parent has ended.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use weave_a2a::{Error, ErrorKind, Reply, TaskId};
use weave_id::SpiffeId;

use super::{
    CallError, CallOptions,
    call::Prepared,
    child::{AbandonOnDrop, Opened},
    limit::Limit,
    recorded::Recorded,
};
use crate::ParentTask;

/// The task that a [detached](super::PendingCall::detach) call has started.
///
/// It is no secret and gives no right: only tasks of the same owner can follow it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Detached {
    /// The agent that has it.
    pub agent: SpiffeId,
    /// Its ID there.
    pub task_id: TaskId,
}

impl Prepared {
    pub(super) async fn detach(self, options: CallOptions, limit: Limit) -> Result<Detached, CallError> {
        let task_id = match options.parent_task.clone() {
            Some(parent_task) => self.detach_from(&parent_task, options, limit).await?,
            None => {
                let client =
                    self.outbound.client_for(self.route.clone(), options).with_patience(limit.duration);
                let sending = client.send_message(self.send().returning_immediately());
                let reply = timeout(limit.duration, sending).await;
                task_of(reply.map_err(|_| CallError::TimedOut(limit.duration))??)?
            }
        };
        Ok(Detached { agent: self.route.target, task_id })
    }

    /// The task is a child like any other until the write that journals its ID. So after a crash at any moment,
    /// either the parent has that ID, or it sends again under the same key, or its end cancels the child.
    async fn detach_from(
        &self,
        parent_task: &Arc<ParentTask>,
        mut options: CallOptions,
        limit: Limit,
    ) -> Result<TaskId, CallError> {
        let (step, child) = self.step_and_child("detach", &parent_task.run, &mut options);
        let open_call = AbandonOnDrop::new(&parent_task.run, &child);
        let owned = parent_task.children_at(&self.route.target);
        let result = match step.recorded().await {
            Some(result) => result,
            None => {
                let starting = async {
                    if !step.has_started() {
                        let check = || async { Ok(owned.check_room().await?) };
                        self.monitor.with_retries(&options, limit.duration, check).await?;
                    }
                    let task =
                        match self.start(parent_task, &step, &child, &mut options, limit, true).await?.1? {
                            Opened::Child(task, _) => task_of(Reply::Task(*task))?,
                            Opened::Answered(reply) => task_of(*reply)?,
                        };
                    let origin = options.origin_of(&self.subject);
                    let claim = || async { Ok(owned.claim(&task, &origin, None, true).await?) };
                    self.monitor.with_retries(&options, limit.duration, claim).await?;
                    Ok(json!(task))
                };
                match Recorded::try_from(Box::pin(starting).await)? {
                    started @ Recorded::Output(_) => step.record_end_of(&child, started).await?,
                    failure => {
                        parent_task.run.abandon(&child).await?;
                        step.record(failure).await?
                    }
                }
            }
        };
        Ok(serde_json::from_value(open_call.close(result)?).map_err(Error::internal)?)
    }
}

fn task_of(reply: Reply) -> Result<TaskId, Error> {
    reply.into_task().map(|task| task.id).filter(|id| !id.as_str().is_empty()).ok_or_else(|| {
        Error::new(ErrorKind::UnsupportedOperation, "the agent answered at once, and made no task to follow")
    })
}
