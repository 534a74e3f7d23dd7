use std::{collections::HashSet, sync::Arc};

use tokio::sync::Mutex;
use weave_a2a::{Artifact, ContextId, Message, TaskId, TaskState};

use crate::{
    Outcome, StoreError,
    log::Head,
    record::Record,
    tasks::{Cursor, Tasks},
};

/// An executor's hold on its task. Each method returns once what it wrote is saved.
#[derive(Clone)]
pub struct Run(Arc<Shared>);

struct Shared {
    tasks: Arc<Tasks>,
    id: TaskId,
    context: ContextId,
    message: Message,
    /// The latest head that this run has seen. Holding it keeps the run's writes in order.
    head: Mutex<Head>,
    /// Artifacts that have had their first chunk and not their last.
    open_artifacts: Mutex<HashSet<String>>,
    inbox: Mutex<Inbox>,
}

struct Inbox {
    cursor: Cursor,
    taken: u64,
}

/// Why a [`Run`] could not go on. The text is fit for the caller to read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The task was canceled.
    #[error("the task has ended")]
    Ended,
    /// The engine is draining and the run was waiting.
    #[error("the agent stopped while the task was waiting")]
    Stopping,
    /// The caller's next message did not come in time.
    #[error("the task waited too long for a message")]
    InputTimeout,
    /// The task's log would pass its limit.
    #[error("the task has outgrown its limit of {0} bytes")]
    TooLarge(u64),
    /// A value nests too deeply for peers to read.
    #[error("the task's output nests too deeply")]
    TooDeep,
    /// The store failed.
    #[error("the task could not be saved or read")]
    Store(#[source] weave_a2a::Error),
}

impl From<StoreError> for RunError {
    fn from(error: StoreError) -> Self {
        Self::Store(error.into())
    }
}

impl Run {
    pub(crate) fn new(tasks: Arc<Tasks>, head: Head, message: Message) -> Self {
        Self(Arc::new(Shared {
            id: head.id.clone(),
            context: head.context.clone(),
            message,
            inbox: Mutex::new(Inbox { cursor: tasks.cursor(head.clone(), 1), taken: 1 }),
            open_artifacts: Mutex::default(),
            head: Mutex::new(head),
            tasks,
        }))
    }

    /// The task.
    pub fn task_id(&self) -> &TaskId {
        &self.0.id
    }

    /// Its conversation. Callers choose these, so two owners may use the same.
    pub fn context_id(&self) -> &ContextId {
        &self.0.context
    }

    /// The message that started the task.
    pub fn message(&self) -> &Message {
        &self.0.message
    }

    /// Tells the caller something, in a WORKING status.
    pub async fn report(&self, message: Message) -> Result<(), RunError> {
        self.append(|head| vec![Record::status(head, TaskState::Working, Some(message.clone()))]).await
    }

    /// Adds a chunk to the artifact with that ID. A whole artifact is one chunk that is the last.
    pub async fn artifact(&self, chunk: Artifact, last_chunk: bool) -> Result<(), RunError> {
        let mut open = self.0.open_artifacts.lock().await;
        let append = open.contains(&chunk.artifact_id);
        self.append(|_| vec![Record::Artifact { artifact: chunk.clone(), append, last_chunk }]).await?;
        if last_chunk {
            open.remove(&chunk.artifact_id);
        } else {
            open.insert(chunk.artifact_id);
        }
        Ok(())
    }

    /// Goes to INPUT_REQUIRED with `question`, and gives the caller's next message.
    pub async fn ask(&self, question: Message) -> Result<Message, RunError> {
        let mut inbox = self.0.inbox.lock().await;
        let taken = inbox.taken;
        self.append(|head| {
            // A message that is already here would never move the task out of INPUT_REQUIRED.
            let state = if head.messages > taken { TaskState::Working } else { TaskState::InputRequired };
            vec![Record::status(head, state, Some(question.clone()))]
        })
        .await?;
        self.take(&mut inbox).await
    }

    /// Gives the caller's next message, in order and once each. The task stays WORKING meanwhile.
    pub async fn next_message(&self) -> Result<Message, RunError> {
        self.take(&mut *self.0.inbox.lock().await).await
    }

    /// Ends the task, unless a cancel came first.
    pub(crate) async fn finish(&self, Outcome { state, message, artifact }: Outcome) -> Result<(), RunError> {
        self.append(|head| {
            let artifact = artifact.clone().map(|artifact| Record::Artifact {
                artifact,
                append: false,
                last_chunk: true,
            });
            artifact.into_iter().chain([Record::status(head, state, message.clone())]).collect()
        })
        .await
    }

    async fn take(&self, inbox: &mut Inbox) -> Result<Message, RunError> {
        let next = async {
            loop {
                match inbox.cursor.next().await.map_err(RunError::Store)?.record {
                    Record::Message(message) => {
                        inbox.taken += 1;
                        return Ok(message);
                    }
                    Record::Status(status) if status.state.is_terminal() => return Err(RunError::Ended),
                    _ => {}
                }
            }
        };
        tokio::select! {
            biased;
            next = tokio::time::timeout(self.0.tasks.limits.input_timeout, next) => {
                next.unwrap_or(Err(RunError::InputTimeout))
            }
            () = self.0.tasks.draining.cancelled() => Err(RunError::Stopping),
        }
    }

    async fn append(&self, records: impl Fn(&Head) -> Vec<Record>) -> Result<(), RunError> {
        let tasks = &self.0.tasks;
        let mut head = self.0.head.lock().await;
        while !head.state.is_terminal() {
            let records = records(&head);
            if !records.iter().all(Record::is_within_depth_limit) {
                return Err(RunError::TooDeep);
            }
            let write = head.appending(records)?;
            let only_ends = write.head.state.is_terminal() && write.entries.len() == 1;
            if write.head.bytes > tasks.limits.max_task_bytes && !only_ends {
                return Err(RunError::TooLarge(tasks.limits.max_task_bytes));
            }
            if let Some(saved) = tasks.commit(write).await? {
                *head = saved;
                return Ok(());
            }
            *head = tasks.log.head(&head.owner, &head.id).await?.ok_or(RunError::Ended)?;
        }
        Err(RunError::Ended)
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("task", &self.0.id).finish_non_exhaustive()
    }
}
