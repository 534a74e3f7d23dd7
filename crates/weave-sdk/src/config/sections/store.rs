//! `tasks.store`: where tasks are kept.

use std::{str::FromStr, sync::Arc};

use weave_tasks::{MemoryStore, TaskLog};

const DEFAULT_MAX_FINISHED: usize = 10_000;
const DEFAULT_MAX_BYTES: u64 = 256 << 20;

#[derive(Clone, Default)]
pub(super) enum Store {
    #[default]
    Memory,
}

impl Store {
    pub(super) fn open(&self, max_finished: Option<usize>, max_bytes: Option<u64>) -> Arc<dyn TaskLog> {
        match self {
            Self::Memory => Arc::new(MemoryStore::new(
                max_finished.unwrap_or(DEFAULT_MAX_FINISHED),
                max_bytes.unwrap_or(DEFAULT_MAX_BYTES),
            )),
        }
    }
}

impl FromStr for Store {
    type Err = &'static str;

    /// The text is never repeated in the error, since a database URL holds a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "memory" => Ok(Self::Memory),
            _ => Err("the only store is `memory`"),
        }
    }
}
