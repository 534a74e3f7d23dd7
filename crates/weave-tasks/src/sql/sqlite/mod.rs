mod edits;
mod file;

use std::{fs::File, path::Path, sync::Arc};

use sqlx::{ConnectOptions, Row, SqliteConnection, sqlite::SqliteConnectOptions};
use weave_a2a::async_trait;

use super::{
    OpenError,
    backend::{Backend, Statement},
    connections::Connections,
    group::Edit,
    store::Store,
    traits::storage_traits,
};

const READERS: usize = 3;
const CLOCK: &str = "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)";

/// Tasks and records in one SQLite file, for one process.
///
/// Clones share the file, which is closed after the last is dropped.
#[derive(Clone)]
pub struct SqliteStore {
    store: Store,
    path: Arc<Path>,
}

struct Sqlite {
    readers: Arc<Connections<SqliteConnection>>,
    writer: Arc<Connections<SqliteConnection>>,
    _lock: File,
}

impl SqliteStore {
    /// Opens the store at `path`, making it and its directories if need be.
    ///
    /// If another process has it open, this waits five seconds for that one to let go, and then refuses.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let (path, lock) = file::lock(path.as_ref()).await?;
        file::prepare(&path).await?;
        let sqlite = Sqlite {
            readers: connections(READERS, file::options(&path).pragma("query_only", "ON")),
            // 8 MiB, against the readers' 2 MiB each.
            writer: connections(1, file::options(&path).pragma("cache_size", "-8192")),
            _lock: lock,
        };
        Ok(Self { store: Store::start(Arc::new(sqlite)), path: path.into() })
    }

    /// Fails if [`open`](Self::open) would refuse what is at `path`. It makes no store and changes none.
    pub async fn check(path: impl AsRef<Path>) -> Result<(), OpenError> {
        file::check(path.as_ref()).await
    }
}

storage_traits!(SqliteStore {});

impl std::fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.path).finish_non_exhaustive()
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn agent(&self) -> i64 {
        0
    }

    fn clock(&self) -> &'static str {
        CLOCK
    }

    async fn rows(&self, statement: Statement) -> sqlx::Result<Vec<Vec<Vec<u8>>>> {
        let rows = self.readers.run(|reader| Box::pin(statement.into_query().fetch_all(reader))).await?;
        rows.iter().map(|row| (0..row.len()).map(|column| row.try_get(column)).collect()).collect()
    }

    async fn number(&self, statement: Statement) -> sqlx::Result<i64> {
        self.readers.run(|reader| Box::pin(statement.into_query().fetch_one(reader))).await?.try_get(0)
    }

    async fn execute(&self, statement: Statement) -> sqlx::Result<()> {
        self.change(statement).await.map(drop)
    }

    async fn commit(&self, group: Vec<Edit>) -> sqlx::Result<Vec<bool>> {
        self.writer.run_apart(|writer| Box::pin(edits::commit(writer, group))).await
    }

    async fn prune(&self, before: i64, limit: i64) -> sqlx::Result<i64> {
        let sql = "DELETE FROM tasks WHERE number IN (SELECT number FROM tasks WHERE ended_at < $1 LIMIT $2)";
        self.change(Statement::new(sql).number(before).number(limit)).await
    }

    async fn sweep(&self, now: i64, limit: i64) -> sqlx::Result<i64> {
        self.change(Statement::new(format!("DELETE FROM runners WHERE alive_until <= {CLOCK}"))).await?;
        let sql =
            "DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE expires_at <= $1 LIMIT $2)";
        self.change(Statement::new(sql).number(now).number(limit)).await
    }

    async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

impl Sqlite {
    async fn change(&self, statement: Statement) -> sqlx::Result<i64> {
        let outcome =
            self.writer.run_apart(|writer| Box::pin(statement.into_query().execute(writer))).await?;
        Ok(outcome.rows_affected().cast_signed())
    }
}

fn connections(size: usize, options: SqliteConnectOptions) -> Arc<Connections<SqliteConnection>> {
    Connections::new(size, move || {
        let options = options.clone();
        Box::pin(async move { options.connect().await })
    })
}
