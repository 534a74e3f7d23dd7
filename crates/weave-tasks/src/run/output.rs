use weave_a2a::{Artifact, Message};

use super::{Run, RunError};
use crate::log::entry::Record;

// Writes are boxed, so that an idle handler does not carry the room for one.
impl Run {
    /// Tells the caller something, in a status of the state that the task is in.
    pub async fn report(&self, message: Message) -> Result<(), RunError> {
        let report = self.step("report");
        Box::pin(report.output(|head| Record::status(head, head.state, Some(message.clone()))))
            .await
            .map(drop)
    }

    /// Adds a chunk to the artifact with that ID. A whole artifact is one chunk that is the last.
    pub async fn artifact(&self, chunk: Artifact, last_chunk: bool) -> Result<(), RunError> {
        if chunk.artifact_id.is_empty() || chunk.parts.is_empty() {
            return Err(RunError::EmptyArtifact);
        }
        let step = self.step(&format!("artifact {}", chunk.artifact_id));
        let mut open = self.0.open_artifacts.lock().await;
        let (append, id) = (open.contains(&chunk.artifact_id), chunk.artifact_id.clone());
        if Box::pin(step.output_chunk(Record::Artifact { artifact: chunk, append, last_chunk })).await? {
            match last_chunk {
                true => open.remove(&id),
                false => open.insert(id),
            };
        }
        Ok(())
    }
}
