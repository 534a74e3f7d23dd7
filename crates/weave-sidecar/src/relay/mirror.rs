//! Writes what the upstream says of its task into ours.

use weave_a2a::{
    Artifact, ArtifactUpdate, Client, Error, Message, Metadata, Part, Task, TaskState, TaskStatus, Update,
};
use weave_tasks::{Outcome, Run, RunError};

pub(super) struct Mirror {
    run: Run,
    /// Our task's status, artifacts and metadata, to tell what is new in a snapshot.
    shown: Task,
    /// The upstream's latest words since the caller's, which may turn out to be its answer.
    last_words: Option<Message>,
    /// A whole artifact that is saved with the task's end, which has come too.
    last_artifact: Option<Artifact>,
}

impl Mirror {
    pub(super) fn new(run: Run, mut shown: Task) -> Self {
        shown.history.clear();
        Self { run, shown, last_words: None, last_artifact: None }
    }

    pub(super) fn state(&self) -> TaskState {
        self.shown.status.state
    }

    /// The engine has put the task back to work for the caller's message.
    pub(super) fn took_message(&mut self) {
        self.last_words = None;
        if self.state().is_interrupted() {
            self.shown.status = TaskStatus::new(TaskState::Working, None);
        }
    }

    /// The history is not mirrored, so an answer that is only there is moved to the final status.
    pub(super) async fn with_answer(&mut self, update: Update, client: &Client) -> Result<Update, Error> {
        let said = match &update {
            Update::StatusUpdate(event) => event.status.message.as_ref(),
            Update::Message(message) => Some(message),
            _ => None,
        };
        let task = match (update.state(), said.filter(|said| said.parts.iter().any(Part::has_content))) {
            (Some(TaskState::Completed), None) => match update {
                Update::Task(task) => task,
                Update::StatusUpdate(event) if self.has_no_artifact_with_content() => {
                    let mut task = Task::new(event.task_id, event.context_id, event.status);
                    (task.metadata, task.history) = (event.metadata, Vec::from_iter(self.last_words.take()));
                    task
                }
                whole => return Ok(whole),
            },
            (_, said) => {
                self.last_words = said.cloned().or(self.last_words.take());
                return Ok(update);
            }
        };
        client.with_answer(task).await.map(Update::Task)
    }

    fn has_no_artifact_with_content(&self) -> bool {
        let mut parts = self.shown.artifacts.iter().flat_map(|artifact| &artifact.parts);
        !parts.any(Part::has_content)
    }

    /// For a whole artifact that the task's last status follows.
    pub(super) async fn keep_for_end(&mut self, whole: ArtifactUpdate) -> Result<(), RunError> {
        self.run.check_growth().await?;
        self.last_artifact = Some(whole.artifact.clone());
        self.shown.apply(Update::ArtifactUpdate(whole));
        Ok(())
    }

    /// Gives the outcome if the task has ended. The upstream has had `handed` of the caller's messages.
    pub(super) async fn show(&mut self, update: Update, handed: u64) -> Result<Option<Outcome>, RunError> {
        let (mut status, metadata) = match update {
            Update::StatusUpdate(update) => (update.status, update.metadata),
            Update::Message(message) => {
                let (message, none) = (Some(without_ids(message)), Metadata::default());
                return self.run.publish_status(self.state(), message, &none, handed).await.map(|()| None);
            }
            Update::ArtifactUpdate(update) => return self.show_chunk(update).await.map(|()| None),
            Update::Task(mut task) => {
                for artifact in task.artifacts {
                    self.catch_up(artifact, task.status.state.is_terminal()).await?;
                }
                // What is new in it travels in a status event, and so is merged into our task's.
                task.metadata.retain(|key, value| self.shown.metadata.get(key) != Some(value));
                (task.status, task.metadata)
            }
            _ => return Ok(None),
        };
        status.message = status.message.map(without_ids);
        if status.state.is_terminal() {
            let outcome = Outcome::mirroring(status, metadata);
            return Ok(Some(self.last_artifact.take().into_iter().fold(outcome, Outcome::with_artifact)));
        }
        if !status.state.is_interrupted() {
            status.state = TaskState::Working;
        }
        let words = |status: &TaskStatus| {
            status.message.clone().map(|said| (said.message_id, said.parts, said.metadata, said.extensions))
        };
        let says_more = status.message.is_some() && words(&status) != words(&self.shown.status);
        if says_more || status.state != self.state() || !metadata.is_empty() {
            self.run.publish_status(status.state, status.message.clone(), &metadata, handed).await?;
            self.shown.metadata.extend(serde_json::Map::from(metadata));
            self.shown.status = status;
        }
        Ok(None)
    }

    async fn catch_up(&mut self, mut artifact: Artifact, is_whole: bool) -> Result<(), RunError> {
        let known = self.shown.artifacts.iter().rfind(|known| known.artifact_id == artifact.artifact_id);
        if known.is_some_and(|known| says_all_of(known, &artifact)) {
            return Ok(());
        }
        // A chunk needs a part, so a change to anything else replaces the whole.
        let sent = (known.filter(|known| artifact.parts.starts_with(&known.parts)))
            .map(|known| known.parts.len())
            .filter(|sent| *sent < artifact.parts.len());
        artifact.parts.drain(..sent.unwrap_or(0));
        let mut chunk = ArtifactUpdate::new(self.shown.id.clone(), self.shown.context_id.clone(), artifact);
        (chunk.append, chunk.last_chunk) = (sent.is_some(), is_whole);
        self.show_chunk(chunk).await
    }

    async fn show_chunk(&mut self, chunk: ArtifactUpdate) -> Result<(), RunError> {
        self.run.publish_artifact(&chunk).await?;
        self.shown.apply(Update::ArtifactUpdate(chunk));
        Ok(())
    }
}

/// Ours may say more, since it has merged the chunks that the upstream may not have.
fn says_all_of(ours: &Artifact, theirs: &Artifact) -> bool {
    let texts = [(&ours.name, &theirs.name), (&ours.description, &theirs.description)];
    ours.parts == theirs.parts
        && texts.iter().all(|(ours, theirs)| theirs.is_empty() || ours == theirs)
        && theirs.metadata.iter().all(|(key, value)| ours.metadata.get(key) == Some(value))
        && theirs.extensions.iter().all(|uri| ours.extensions.contains(uri))
}

/// The upstream's IDs mean nothing to a caller, and may be another's.
pub(super) fn without_ids(mut message: Message) -> Message {
    (message.task_id, message.context_id) = (None, None);
    message.reference_task_ids.clear();
    message
}
