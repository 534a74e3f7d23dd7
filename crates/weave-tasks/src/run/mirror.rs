//! For an executor whose task mirrors one that runs elsewhere.
//!
//! Nothing here is journaled. When such an executor runs again, it compares its [task](Run::task) with the other.

use weave_a2a::{ArtifactUpdate, Message, Role, Task, TaskState};

use super::{Run, RunError, Wait, activity::Awaited};
use crate::{log::Head, record::Record};

impl Run {
    /// The task as its caller sees it now.
    #[doc(hidden)]
    pub async fn task(&self) -> Result<Task, RunError> {
        let hold = &self.0.hold;
        let head = hold.watch().current().await?;
        hold.patiently(|| hold.tasks.task(head.clone())).await
    }

    /// Waits for the caller's message after the first `seen`. It takes nothing, so it may be dropped at any time.
    #[doc(hidden)]
    pub async fn message_after(&self, seen: u64) -> Result<Message, RunError> {
        let (step, hold) = (self.step("message after"), &self.0.hold);
        let until = hold.watch().current().await?.entry_time.after(hold.tasks.limits.input_timeout);
        let wait = Wait { awaited: Awaited::MessagesOver(seen), until };
        step.wait_for(wait).await?.ok_or(RunError::InputTimeout)?;
        let mut callers = self.task().await?.history.into_iter().filter(|message| message.role == Role::User);
        callers.nth(seen.try_into().unwrap_or(usize::MAX)).ok_or(RunError::Ended)
    }

    /// Moves the task to `state`, unless that would end it, or leave it waiting for a message that has come:
    /// one after the first `seen`.
    #[doc(hidden)]
    pub async fn publish_status(
        &self,
        state: TaskState,
        message: Option<Message>,
        seen: u64,
    ) -> Result<(), RunError> {
        self.publish(|head| {
            let stays = state.is_terminal() || head.awaits_renewal || head.messages > seen;
            Record::status(head, if stays { head.state } else { state }, message.clone())
        })
        .await
    }

    /// Adds the chunk as it is, but under this task's IDs.
    #[doc(hidden)]
    pub async fn publish_artifact(&self, chunk: &ArtifactUpdate) -> Result<(), RunError> {
        let ArtifactUpdate { ref artifact, append, last_chunk, .. } = *chunk;
        self.publish(|_| Record::Artifact { artifact: artifact.clone(), append, last_chunk }).await
    }

    async fn publish(&self, record: impl Fn(&Head) -> Record) -> Result<(), RunError> {
        self.write(|head| Ok(head.appending([record(head).within_depth_limit()?.into()])?)).await.map(drop)
    }
}
