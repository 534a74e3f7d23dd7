//! Notes what the answers to another program's request show of a child, before that program hears of it.

use std::sync::Arc;

use futures::StreamExt;
use weave_a2a::{Error, ErrorKind, Reply, Response, TaskId, TaskStatus, Timestamp, Update};
use weave_guard::chain::awaits_renewal;
use weave_id::SpiffeId;
use weave_tasks::{Child, Run, Waits, awaits_person};

use crate::{
    ParentTask,
    children::{ChildOrigin, OwnedChildren},
};

/// One is enough to show that the parent waits, and each takes the place of an open call.
const MAX_AWAITED: usize = 64;

#[derive(Clone)]
pub(super) struct Tracker {
    pub(super) owned: OwnedChildren,
    pub(super) origin: ChildOrigin,
    pub(super) agent: SpiffeId,
    pub(super) parent_task: Option<Arc<ParentTask>>,
    pub(super) detaches: bool,
    /// The task that has its record.
    pub(super) recorded: Option<TaskId>,
    /// Whether it had ended when that record was last brought up to date.
    pub(super) had_ended: Option<bool>,
}

impl Tracker {
    pub(super) async fn over(mut self, response: Response) -> Result<Response, Error> {
        match response {
            Response::Reply(Reply::Task(ref task)) | Response::Task(ref task) => {
                self.see(Some(&task.id), Some(&task.status)).await?;
            }
            Response::Reply(Reply::Message(ref message)) => self.see(message.task_id.as_ref(), None).await?,
            Response::Stream(mut events) => {
                return Ok(Response::Stream(Box::pin(async_stream::try_stream! {
                    while let Some(event) = events.next().await.transpose()? {
                        let status = match &event.update {
                            Update::Task(task) => Some(&task.status),
                            Update::StatusUpdate(news) => Some(&news.status),
                            _ => None,
                        };
                        Box::pin(self.see(event.update.task_id(), status)).await?;
                        yield event;
                    }
                })));
            }
            _ => {}
        }
        Ok(response)
    }

    async fn see(&mut self, task: Option<&TaskId>, status: Option<&TaskStatus>) -> Result<(), Error> {
        let Some(task) = task else { return Ok(()) };
        let state = status.map(|status| status.state);
        let has_ended = state.map(|state| state.is_terminal()).or(self.had_ended);
        let child = Child::new(self.agent.as_str(), &self.origin.action, task.clone());
        let parent = self.parent_task.as_ref().map(|parent_task| &parent_task.run);
        if self.recorded.as_ref() != Some(task) {
            match (self.owned.claim(task, &self.origin, state, self.detaches).await, parent) {
                // The send may be the repeat of one that detached it.
                (Ok(true), Some(parent)) => drop(parent.disown(&child).await),
                (Ok(_), _) => {}
                // Nobody could follow it, so it ends with its parent unless a repeat of the send records it.
                (Err(error), Some(parent)) if self.detaches && error.kind() == ErrorKind::Unavailable => {
                    parent.adopt(&child).await.ok();
                    return Err(error);
                }
                (Err(error), _) => return Err(error),
            }
            self.recorded = Some(task.clone());
        } else if let Some(state) = state.filter(|_| has_ended != self.had_ended) {
            self.owned.note(task, state).await?;
        }
        self.had_ended = has_ended;
        if let Some((parent, status)) = parent.zip(status) {
            // If this fails, the parent's end at worst cancels a task that is over.
            tell(parent, child, status).await.ok();
        }
        Ok(())
    }
}

/// Tells the parent that its child is over, or whether it waits for a person.
async fn tell(parent: &Run, mut child: Child, status: &TaskStatus) -> Result<(), weave_tasks::RunError> {
    if status.state.is_terminal() {
        return parent.disown(&child).await;
    }
    if awaits_renewal(status) {
        return Ok(());
    }
    // A moment that stays the same for one status causes no further write.
    let since = awaits_person(status).then(|| status.timestamp.unwrap_or(Timestamp::from_unix_millis(0)));
    // A child that the parent has already stays as it is.
    if since.is_some() && parent.children().await?.iter().filter(|it| it.is_detached).count() < MAX_AWAITED {
        child.is_detached = true;
        parent.adopt(&child).await?;
    }
    parent.save_waits(&child, Waits { since, ..Waits::default() }).await
}
