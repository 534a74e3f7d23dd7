mod edits;
mod erasure;
mod file;
mod threads;

use std::{path::Path, sync::Arc, time::Duration};

use rusqlite::{CachedStatement, Connection, ToSql, params_from_iter, types::ToSqlOutput};
use weave_a2a::{BoxError, async_trait};

use self::threads::Threads;
use super::{
    OpenError,
    backend::{Argument, Backend, Statement},
    group::Edit,
    store::Store,
    traits::storage_traits,
};

const READERS: usize = 3;
const SCRUB_LIMIT: Duration = Duration::from_secs(60 * 60);
const ONLY_READ: &str = "PRAGMA query_only = ON";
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
    /// They close first. Of two connections that close at once, neither may find that it is the last.
    readers: Threads,
    writer: Threads,
}

impl SqliteStore {
    /// Opens the store at `path`, making it and its directories if need be.
    ///
    /// If another process has it open, this waits five seconds for that one to let go, and then refuses.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let (path, lock) = file::lock(path.as_ref()).await?;
        file::prepare(&path).await?;
        // The lock is kept until the last connection is closed.
        let locked = Arc::new((path.clone(), lock));
        let threads = |count, pragma| {
            let locked = locked.clone();
            Threads::start(count, move || file::connect(&locked.0, pragma))
                .map_err(|error| OpenError::unavailable(path.display(), error))
        };
        let sqlite = Sqlite {
            readers: threads(READERS, ONLY_READ)?,
            // 8 MiB, against the readers' 2 MiB each.
            writer: threads(1, "PRAGMA cache_size = -8192")?,
        };
        Ok(Self { store: Store::start(Arc::new(sqlite)), path: path.into() })
    }

    /// Opens a store that exists, to read its tasks while an agent of this or an earlier release may be using it.
    /// It migrates nothing, and every write fails.
    pub async fn open_read_only(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = file::existing(path.as_ref()).await?;
        let threads = |count| {
            let own = path.clone();
            Threads::start(count, move || file::connect(&own, ONLY_READ))
                .map_err(|error| OpenError::unavailable(path.display(), error))
        };
        let sqlite = Sqlite { readers: threads(READERS)?, writer: threads(1)? };
        Ok(Self { store: Store::read_only(Arc::new(sqlite)), path: path.into() })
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

    async fn rows(&self, Statement { sql, arguments }: Statement) -> Result<Vec<Vec<Vec<u8>>>, BoxError> {
        let read = move |reader: &mut Connection| {
            let mut query = prepared(reader, &sql)?;
            let columns = 0..query.column_count();
            let rows = query.query(params_from_iter(arguments))?;
            rows.mapped(|row| columns.clone().map(|column| row.get(column)).collect()).collect()
        };
        self.readers.run(read).await
    }

    async fn number(&self, Statement { sql, arguments }: Statement) -> Result<i64, BoxError> {
        let arguments = params_from_iter(arguments);
        self.readers.run(move |reader| prepared(reader, &sql)?.query_row(arguments, |row| row.get(0))).await
    }

    async fn execute(&self, statement: Statement) -> Result<(), BoxError> {
        self.change(statement).await.map(drop)
    }

    async fn commit(&self, group: Vec<Edit>) -> Result<Vec<bool>, BoxError> {
        self.writer.run(move |writer| edits::commit(writer, &group)).await
    }

    async fn prune(&self, before: i64, limit: i64) -> Result<i64, BoxError> {
        let sql = "DELETE FROM tasks WHERE number IN (SELECT number FROM tasks WHERE ended_at < $1 LIMIT $2)";
        self.change(Statement::new(sql).number(before).number(limit)).await
    }

    async fn erase(&self, arguments: Vec<Argument>) -> Result<i64, BoxError> {
        self.writer.run(move |writer| erasure::erase(writer, &arguments)).await
    }

    async fn scrub(&self) -> Result<(), BoxError> {
        self.writer.run_within(SCRUB_LIMIT, erasure::scrub).await
    }

    async fn sweep(&self, now: i64, limit: i64) -> Result<i64, BoxError> {
        self.change(Statement::new(format!("DELETE FROM runners WHERE alive_until <= {CLOCK}"))).await?;
        let sql =
            "DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE expires_at <= $1 LIMIT $2)";
        self.change(Statement::new(sql).number(now).number(limit)).await
    }
}

impl Sqlite {
    async fn change(&self, Statement { sql, arguments }: Statement) -> Result<i64, BoxError> {
        let arguments = params_from_iter(arguments);
        Ok(self.writer.run(move |writer| prepared(writer, &sql)?.execute(arguments)).await? as i64)
    }
}

/// To SQLite `$2` is a name, and `?2` the second argument.
fn prepared<'a>(connection: &'a Connection, sql: &str) -> rusqlite::Result<CachedStatement<'a>> {
    connection.prepare_cached(&sql.replace('$', "?"))
}

impl ToSql for Argument {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self {
            Self::Number(number) => number.to_sql(),
            Self::Bytes(bytes) => bytes.to_sql(),
        }
    }
}
