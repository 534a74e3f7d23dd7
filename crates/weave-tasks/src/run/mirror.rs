//! For an executor whose task mirrors one that runs elsewhere.
//!
//! Nothing here is journaled. When such an executor runs again, it compares its [task](Run::task) with the other.

use serde_json::value::RawValue;
use weave_a2a::{ArtifactUpdate, Error, Message, Metadata, Task, TaskState};

use super::{Run, RunError, Wait, activity::Awaited};
use crate::{
    log::Head,
    log::entry::{Entry, Record},
    tasks::Wanted,
};

impl Run {
    /// Notes where the other task is and how far it has come. It is saved with this task's next write, and
    /// [`Head::link`] gives it back for as long as the task is stored.
    pub fn set_link(&self, link: String) {
        *self.0.leased.link.lock() = Some(link.into());
    }

    /// Saves the [link](Self::set_link) now, unless it is saved. The answer that brings it may outlast the run
    /// and its lease.
    pub async fn save_link(&self) -> Result<(), RunError> {
        let link = self.0.leased.link.lock().clone();
        let change = |head: &Head| {
            let mut write = head.appending([])?;
            write.head.link.clone_from(&link);
            Ok(Some(write).filter(|_| head.link != link))
        };
        self.0.leased.write_even_if_lost(change).await
    }

    /// The task as its caller sees it now.
    pub async fn task(&self) -> Result<Task, RunError> {
        let leased = &self.0.leased;
        self.chunks_saved().await;
        let head = leased.watch().current().await?;
        leased.patiently(|| leased.tasks.task(&head, Wanted::with_history(None))).await
    }

    /// Waits for the caller's message after the first `seen`, and gives it with its
    /// [memo](crate::Caller::follow_up_memo). It takes nothing, so it may be dropped at any time.
    pub async fn message_after(&self, seen: u64) -> Result<(Message, Option<Box<RawValue>>), RunError> {
        let (step, leased) = (self.step("message after"), &self.0.leased);
        let until = leased.watch().current().await?.entry_time.after(leased.tasks.limits.input_timeout);
        let wait = Wait { awaited: Awaited::MessagesOver(seen), until };
        let head = step.wait_for(wait).await?.ok_or(RunError::InputTimeout)?;
        let nth = (head.messages - seen) as usize;
        let read = || async {
            let is_callers = |record: &Record| matches!(record, Record::Message(_));
            let place = leased.tasks.nth_last_message(&head, nth, is_callers).await?;
            leased.tasks.cursor(head.clone(), place.ok_or_else(Error::task_not_found)?).next().await
        };
        let Entry { record: Record::Message(message), memo, .. } = leased.patiently(read).await? else {
            return Err(RunError::Ended);
        };
        if head.withheld.contains(&(seen + 1)) {
            Box::pin(step.release(seen + 1, &message)).await?;
        }
        Ok((message, memo))
    }

    /// Moves the task to `state`, unless that would end it, hide its wait for an approval, or leave it waiting for a
    /// message that has come: one after the first `seen`.
    pub async fn publish_status(
        &self,
        state: TaskState,
        message: Option<Message>,
        metadata: &Metadata,
        seen: u64,
    ) -> Result<(), RunError> {
        let write = |head: &Head| {
            let hides_request = state == TaskState::Working && head.awaits_approval();
            let stays = state.is_terminal() || head.awaits_renewal || head.messages > seen || hides_request;
            let status = Record::status(head, if stays { head.state } else { state }, message.clone());
            Ok(head.appending([Entry::event(status, metadata)?])?)
        };
        self.write(write).await.map(drop)
    }

    /// Adds the chunk as it is, but under this task's IDs.
    pub async fn publish_artifact(&self, chunk: &ArtifactUpdate) -> Result<(), RunError> {
        let ArtifactUpdate { ref artifact, append, last_chunk, .. } = *chunk;
        let record = Record::Artifact { artifact: artifact.clone(), append, last_chunk };
        self.write_chunk(Entry::event(record, &chunk.metadata)?).await
    }
}
