//! What an executor tells the engine of a task.

use weave_a2a::{Artifact, Message, Metadata, TaskState, TaskStatus};

/// Whether a durable task may run again.
#[derive(Debug)]
#[non_exhaustive]
pub enum ResumeDecision<C> {
    /// Yes, for this caller.
    Admitted(C),
    /// No. It ends so if the refusal [lasts](crate::Limits::refusal_grace).
    Refused(Outcome),
    /// Not with this code, for that reason. The task is held.
    Held(String),
    /// That cannot be said now. The engine asks again shortly.
    Later,
}

impl<C> ResumeDecision<C> {
    pub(crate) fn map<D>(self, change: impl FnOnce(C) -> D) -> ResumeDecision<D> {
        match self {
            Self::Admitted(caller) => ResumeDecision::Admitted(change(caller)),
            Self::Refused(outcome) => ResumeDecision::Refused(outcome),
            Self::Held(reason) => ResumeDecision::Held(reason),
            Self::Later => ResumeDecision::Later,
        }
    }
}

/// How a task ends.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub(crate) state: TaskState,
    pub(crate) message: Option<Box<Message>>,
    pub(crate) artifact: Option<Box<Artifact>>,
    /// Of the last status event.
    pub(crate) metadata: Metadata,
    /// Whether the task that this one mirrors is over too, and needs no cancel.
    pub(crate) is_mirrored: bool,
    pub(crate) failed_step: Option<String>,
}

impl Outcome {
    /// The work is done.
    pub fn completed() -> Self {
        Self {
            state: TaskState::Completed,
            message: None,
            artifact: None,
            metadata: Metadata::default(),
            is_mirrored: false,
            failed_step: None,
        }
    }

    /// The state in which the task ends.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// The work went wrong. The caller reads `reason`.
    pub fn failed(reason: impl Into<String>) -> Self {
        let message = Message::agent(reason.into());
        Self { state: TaskState::Failed, message: Some(message.into()), ..Self::completed() }
    }

    /// The agent declines the work. The caller reads `reason`.
    pub fn rejected(reason: impl Into<String>) -> Self {
        Self { state: TaskState::Rejected, ..Self::failed(reason) }
    }

    /// As the task that this one [mirrors](crate::Caller::mirrors) ended. A state that is no end counts as a failure.
    pub fn mirroring(TaskStatus { state, message, .. }: TaskStatus, metadata: Metadata) -> Self {
        let state = if state.is_terminal() { state } else { TaskState::Failed };
        Self { state, message: message.map(Box::new), metadata, is_mirrored: true, ..Self::completed() }
    }

    /// Names the step whose error has ended the task, by its [key](crate::Step::key).
    pub fn caused_by(self, step: Option<String>) -> Self {
        Self { failed_step: step, ..self }
    }

    /// What the caller reads.
    pub(crate) fn reason(&self) -> String {
        self.message.as_deref().map(Message::text).unwrap_or_default()
    }

    /// Adds a last artifact, saved in one write with the final status. It replaces any with its ID.
    pub fn with_artifact(mut self, artifact: Artifact) -> Self {
        self.artifact = Some(Box::new(artifact));
        self
    }
}
