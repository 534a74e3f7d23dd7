use serde::{Deserialize, Serialize};
use weave_a2a::{ContextId, TaskId};
use weave_id::SpiffeId;

/// Which tasks to erase.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Erasure {
    /// One task, with its task memory.
    Task(TaskId),
    /// Every caller's tasks with that context ID, with their task and context memory.
    Context(ContextId),
    /// The tasks whose chain begins with that ID, or that it has started as itself, with all their memory but the agent's.
    Origin(SpiffeId),
}
