use std::sync::Arc;

use serde_json::value::RawValue;
use weave_a2a::{Message, TaskId};

/// How a task began.
#[derive(Clone)]
#[non_exhaustive]
pub struct Origin {
    /// The task.
    pub task: TaskId,
    /// Whose it is.
    pub owner: Arc<str>,
    /// The [`Caller::action`](crate::Caller::action) that it was started under.
    pub action: Arc<str>,
    /// Its first message.
    pub message: Message,
    /// Its caller's [`Caller::memo`](crate::Caller::memo).
    pub memo: Option<Box<RawValue>>,
}

impl std::fmt::Debug for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Origin").field("action", &self.action).finish_non_exhaustive()
    }
}
