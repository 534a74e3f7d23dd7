//! For an executor whose task mirrors one that runs elsewhere.
//!
//! Nothing here is journaled. When such an executor runs again, it compares its [task](Run::task) with the other.

use serde_json::Value;
use weave_a2a::{ArtifactUpdate, Message, Metadata, Task, TaskState};

use super::{Run, RunError, Wait, activity::Awaited};
use crate::{
    log::Head,
    record::{Entry, Record},
};

impl Run {
    /// The task as its caller sees it now.
    #[doc(hidden)]
    pub async fn task(&self) -> Result<Task, RunError> {
        let hold = &self.0.hold;
        let head = hold.watch().current().await?;
        hold.patiently(|| hold.tasks.task(head.clone())).await
    }

    /// Waits for the caller's message after the first `seen`, and gives it with its
    /// [memo](crate::Caller::follow_up_memo). It takes nothing, so it may be dropped at any time.
    #[doc(hidden)]
    pub async fn message_after(&self, seen: u64) -> Result<(Message, Value), RunError> {
        let (step, hold) = (self.step("message after"), &self.0.hold);
        let until = hold.watch().current().await?.entry_time.after(hold.tasks.limits.input_timeout);
        let wait = Wait { awaited: Awaited::MessagesOver(seen), until };
        let head = step.wait_for(wait).await?.ok_or(RunError::InputTimeout)?;
        let (mut cursor, mut passed) = (hold.tasks.cursor(head, 0), 0);
        loop {
            match cursor.next().await {
                Ok(Entry { record: Record::Message(message), memo, .. }) if passed == seen => {
                    return Ok((message, memo));
                }
                Ok(entry) => passed += u64::from(matches!(entry.record, Record::Message(_))),
                Err(error) => hold.pause(error).await?,
            }
        }
    }

    /// Moves the task to `state`, unless that would end it, or leave it waiting for a message that has come:
    /// one after the first `seen`.
    #[doc(hidden)]
    pub async fn publish_status(
        &self,
        state: TaskState,
        message: Option<Message>,
        metadata: &Metadata,
        seen: u64,
    ) -> Result<(), RunError> {
        self.publish(metadata, |head| {
            let stays = state.is_terminal() || head.awaits_renewal || head.messages > seen;
            Record::status(head, if stays { head.state } else { state }, message.clone())
        })
        .await
    }

    /// Adds the chunk as it is, but under this task's IDs.
    #[doc(hidden)]
    pub async fn publish_artifact(&self, chunk: &ArtifactUpdate) -> Result<(), RunError> {
        let ArtifactUpdate { ref artifact, append, last_chunk, .. } = *chunk;
        self.publish(&chunk.metadata, |_| Record::Artifact { artifact: artifact.clone(), append, last_chunk })
            .await
    }

    async fn publish(&self, metadata: &Metadata, record: impl Fn(&Head) -> Record) -> Result<(), RunError> {
        self.write(|head| Ok(head.appending([Entry::event(record(head), metadata)?])?)).await.map(drop)
    }
}
