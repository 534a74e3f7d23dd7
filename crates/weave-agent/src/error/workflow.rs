use weave_client::CallError;

use crate::Error;

/// Why a workflow did not run to its end. Only `Input` and `Failed` can come after something was sent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkflowError {
    /// The workflow is past the limit that is named.
    #[error("a workflow may have {0}")]
    Limit(String),
    /// Two nodes have this name.
    #[error("the workflow has two nodes named {0:?}")]
    DuplicateNode(String),
    /// A node comes after one that does not exist.
    #[error("workflow node {node:?} comes after {missing:?}, which does not exist")]
    #[non_exhaustive]
    UnknownNode {
        /// The node that exists.
        node: String,
        /// The one that does not.
        missing: String,
    },
    /// Each of these nodes comes after the next, and the last is the first.
    #[error("the workflow has a cycle: {}", .0.join(" after ").escape_debug())]
    Cycle(Vec<String>),
    /// A node's call did not pass the check before the start.
    #[error("workflow node {node:?} may not start")]
    #[non_exhaustive]
    Refused {
        /// Its name.
        node: String,
        /// Why not.
        source: CallError,
    },
    /// A node's input could not be made.
    #[error("workflow node {node:?} has no input: {cause:#}")]
    #[non_exhaustive]
    Input {
        /// Its name.
        node: String,
        /// Why not.
        cause: Error,
    },
    /// A node's last attempt failed.
    #[error("workflow node {node:?} failed at attempt {attempts}")]
    #[non_exhaustive]
    Failed {
        /// Its name.
        node: String,
        /// How many calls it made.
        attempts: u32,
        /// What became of the last.
        source: CallError,
    },
}

impl WorkflowError {
    /// What our own caller may learn when this fails its task.
    pub(crate) fn for_our_caller(&self) -> String {
        match self {
            Self::Refused { source, .. } | Self::Failed { source, .. } => {
                format!("{self}: {}", source.for_our_caller())
            }
            Self::Input { node, .. } => format!("workflow node {node:?} has no input"),
            _ => self.to_string(),
        }
    }
}
