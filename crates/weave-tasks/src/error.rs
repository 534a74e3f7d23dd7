use weave_a2a::{BoxError, ErrorKind};

/// Why a store could not do as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// It has no room, and waiting will not make any. A full disk is [`Unavailable`](Self::Unavailable).
    #[error("the task store is full")]
    Full,
    /// It cannot be reached or written now, and may be later. A write that fails so may have been saved.
    #[error("the task store is unavailable")]
    Unavailable(#[source] BoxError),
    /// What it holds cannot be read.
    #[error("the task store holds something unreadable")]
    Corrupt(#[source] BoxError),
    /// It does not implement an optional method.
    #[error("the task store cannot do this")]
    Unsupported,
}

impl From<StoreError> for weave_a2a::Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Corrupt(_) => Self::internal(error),
            StoreError::Unsupported => Self::new(ErrorKind::UnsupportedOperation, error.to_string()),
            _ => Self::new(ErrorKind::Unavailable, format!("{error}; try again")).with_source(error),
        }
    }
}

/// Why a [`Run`](crate::Run) could not go on. The text is fit for the caller to read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The task was canceled, or has passed to another run.
    #[error("the task has ended")]
    Ended,
    /// The engine is draining and the run, which is not durable, was waiting.
    #[error("the agent stopped while the task was waiting")]
    Stopping,
    /// The caller's next message did not come in time.
    #[error("the task waited too long for a message")]
    InputTimeout,
    /// The task's log would pass its limit.
    #[error("the task has outgrown its limit of {0} bytes")]
    TooLarge(u64),
    /// The task's owner stores too much.
    #[error("the caller's stored tasks have passed its quota of {0} bytes")]
    OverQuota(u64),
    /// The task has too many of something.
    #[error("the task has over {1} {0}")]
    TooMany(&'static str, usize),
    /// A value nests too deeply for peers to read.
    #[error("the task's output nests too deeply")]
    TooDeep,
    /// A2A allows no artifact without an ID or without parts.
    #[error("an artifact needs an ID and a part")]
    EmptyArtifact,
    /// A step's result cannot be written as JSON and read back.
    #[error("a step's result cannot be recorded")]
    Unrecordable(#[source] serde_json::Error),
    /// The task made no approval request with that ID.
    #[error("the task has no such approval request")]
    UnknownApproval,
    /// The store failed.
    #[error("the task could not be saved or read")]
    Store(#[source] weave_a2a::Error),
}

impl From<StoreError> for RunError {
    fn from(error: StoreError) -> Self {
        Self::Store(error.into())
    }
}
