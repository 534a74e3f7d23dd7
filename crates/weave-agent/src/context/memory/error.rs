use weave_tasks::{RunError, StoreError};

use super::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::Error;

/// Why an operation on memory failed. No message holds a key or a value.
#[derive(Debug, thiserror::Error)]
pub(super) enum MemoryError {
    #[error("a memory key must have 1 to {MAX_KEY_BYTES} bytes and no NUL")]
    BadKey,
    #[error("a value of {0} bytes is over memory's limit of {MAX_VALUE_BYTES}")]
    TooLarge(usize),
    #[error("the caller's memory has reached its quota of {0} bytes")]
    OverQuota(u64),
    #[error("the task's state has expired")]
    StateExpired,
    #[error("a value for memory cannot be written as JSON")]
    NotJson(#[source] serde_json::Error),
    #[error("the value in memory does not fit the type `{0}`")]
    WrongType(&'static str),
    #[error("the value in memory is stored in an unknown format")]
    UnknownFormat,
    #[error("too many writers are changing one memory key; nothing was written")]
    Contended,
    #[error("the store failed during a write to memory, which may or may not have been saved")]
    InDoubt,
    #[error("memory could not be saved or read")]
    Store(#[from] StoreError),
    #[error(transparent)]
    Run(#[from] RunError),
}

impl MemoryError {
    /// The task's caller may read what it can have caused. The rest is for the agent's log.
    pub(super) fn for_handler(self) -> Error {
        match self {
            Self::BadKey | Self::TooLarge(_) | Self::OverQuota(_) | Self::StateExpired => {
                Error::failed(self.to_string())
            }
            Self::Run(error) => error.into(),
            _ => Error::internal(self),
        }
    }
}
