//! `tasks.store`: where tasks and records are kept.

use std::{str::FromStr, sync::Arc};

use weave_tasks::{MemoryRecords, MemoryStore, Records, TaskLog};

use crate::{Config, SetupError, config::problem::Problem};

const DEFAULT_MAX_FINISHED: usize = 10_000;
const DEFAULT_MAX_BYTES: u64 = 256 << 20;

/// It has no `Debug`, since a database URL holds a password.
pub(crate) enum Store {
    Memory,
    Sqlite,
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only the driver reads the URL"))]
    Postgres(String),
}

pub(crate) type Stores = (Arc<dyn TaskLog>, Arc<dyn Records>);

impl Store {
    /// The limits are those of the store in memory.
    pub(super) async fn open(
        &self,
        config: &Config,
        max_finished: Option<usize>,
        max_bytes: Option<u64>,
    ) -> Result<Stores, SetupError> {
        if let Some(problem) = self.missing_feature() {
            return Err(config.source.blame(problem).into());
        }
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite => both(weave_tasks::SqliteStore::open(Self::sqlite_path(config)).await),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => {
                both(weave_tasks::PostgresStore::connect(url, config.spiffe_id().as_str()).await)
            }
            _ => {
                let max_finished = max_finished.unwrap_or(DEFAULT_MAX_FINISHED);
                let log = MemoryStore::new(max_finished, max_bytes.unwrap_or(DEFAULT_MAX_BYTES));
                Ok((Arc::new(log), Arc::new(MemoryRecords::default())))
            }
        }
    }

    /// Opens it beside an agent that may be running, and changes nothing.
    pub(super) async fn open_read_only(&self, config: &Config) -> Result<Arc<dyn TaskLog>, SetupError> {
        let opened = match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite => both(weave_tasks::SqliteStore::open_read_only(Self::sqlite_path(config)).await),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => {
                both(weave_tasks::PostgresStore::connect_read_only(url, config.spiffe_id().as_str()).await)
            }
            _ => self.open(config, None, None).await,
        };
        Ok(opened?.0)
    }

    #[cfg(feature = "sqlite")]
    pub(crate) fn sqlite_path(config: &Config) -> std::path::PathBuf {
        config.data_dir().join("tasks.db")
    }

    /// Not a fault of reading, since a client, or an agent with stores of its own, needs no driver.
    pub(crate) fn missing_feature(&self) -> Option<Problem> {
        let feature = match self {
            Self::Sqlite if cfg!(not(feature = "sqlite")) => "sqlite",
            Self::Postgres(_) if cfg!(not(feature = "postgres")) => "postgres",
            _ => return None,
        };
        Some(Problem::needs_feature("tasks.store", feature))
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
fn both(opened: Result<impl TaskLog + Records, weave_tasks::OpenError>) -> Result<Stores, SetupError> {
    let store = Arc::new(opened.map_err(|error| SetupError::Store(error.into()))?);
    Ok((store.clone(), store))
}

impl FromStr for Store {
    type Err = &'static str;

    /// The text is never repeated in the error, since a database URL holds a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once("://") {
            None if text == "memory" => Ok(Self::Memory),
            None if text == "sqlite" => Ok(Self::Sqlite),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(text.to_owned())),
            _ => Err("must be `sqlite` (a file in `agent.data_dir`), `memory` or a postgres:// URL"),
        }
    }
}
