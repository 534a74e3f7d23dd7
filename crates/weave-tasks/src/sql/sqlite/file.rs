//! Taking possession of the file: its lock, its format and its migrations.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};
use tokio::time::{Instant, sleep};

use crate::sql::{OpenError, connections::within, error::missing_migrations};

const MIGRATIONS: &[&str] = &[include_str!("format-1.sql"), include_str!("format-2.sql")];
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Weav");
const PRIVATE: u32 = 0o600;
const PREDECESSOR_LIMIT: Duration = Duration::from_secs(5);
/// Opening replays the write-ahead log that a crash left.
const OPEN_LIMIT: Duration = Duration::from_secs(60);
const NOT_A_DATABASE: &str = "26";

/// Gives the file's real path, so that two links to it share one lock.
pub(super) async fn lock(path: &Path) -> Result<(PathBuf, File), OpenError> {
    let unavailable = |error: io::Error| OpenError::unavailable(path.display(), error);
    let real_path = create(path).map_err(unavailable)?;
    let lock = private().open(beside(&real_path, ".lock")).map_err(unavailable)?;
    let deadline = Instant::now() + PREDECESSOR_LIMIT;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok((real_path, lock)),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                sleep(Duration::from_millis(20)).await
            }
            Err(TryLockError::WouldBlock) => return Err(OpenError::InUse(path.into())),
            Err(TryLockError::Error(error)) => return Err(unavailable(error)),
        }
    }
}

/// Brings a locked file up to the present format, unless it is not ours to change.
pub(super) async fn prepare(path: &Path) -> Result<(), OpenError> {
    let store = path.display();
    let format = format(path).await?;
    let missing = missing_migrations(MIGRATIONS, format, &store)?;
    if format == 0 {
        let made_private = fs::set_permissions(path, Permissions::from_mode(PRIVATE));
        made_private.map_err(|error| OpenError::unavailable(&store, error))?;
    }
    within(OPEN_LIMIT, migrate(path, missing)).await.map_err(|error| OpenError::unavailable(&store, error))
}

pub(super) async fn check(path: &Path) -> Result<(), OpenError> {
    let unavailable = |error: io::Error| OpenError::unavailable(path.display(), error);
    if !path.try_exists().map_err(unavailable)? {
        return Ok(());
    }
    let real_path = path.canonicalize().map_err(unavailable)?;
    // The lock is let go at once, and an agent that starts meanwhile waits for it.
    let lock = File::open(beside(&real_path, ".lock")).map(|lock| lock.try_lock_shared());
    if matches!(lock, Ok(Err(TryLockError::WouldBlock))) {
        return Err(OpenError::InUse(path.into()));
    }
    missing_migrations(MIGRATIONS, format(&real_path).await?, path.display()).map(drop)
}

pub(super) fn options(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        .synchronous(SqliteSynchronous::Full)
        // Without it, macOS leaves a commit in the drive's cache.
        .pragma("fullfsync", "ON")
        .pragma("temp_store", "MEMORY")
        .pragma("journal_size_limit", (16 << 20).to_string())
        .busy_timeout(Duration::from_secs(4))
        .disable_statement_logging()
}

fn create(path: &Path) -> io::Result<PathBuf> {
    // An existing file is not opened, since closing it would drop SQLite's locks on it in this process.
    if !path.try_exists()? {
        let absolute = std::path::absolute(path)?;
        let missing: Vec<_> = absolute.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        // SQLite syncs only the folder that holds its files.
        for parent in missing.into_iter().filter_map(Path::parent) {
            File::open(parent)?.sync_all()?;
        }
        private().open(path)?;
    }
    if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { path.canonicalize() }
}

async fn format(path: &Path) -> Result<i64, OpenError> {
    let store = path.display();
    match within(OPEN_LIMIT, inspect(path)).await {
        Ok((APPLICATION_ID, format, _)) => Ok(format),
        Ok((0, 0, 0)) => Ok(0),
        Ok(_) => Err(OpenError::Foreign(store.to_string())),
        Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(NOT_A_DATABASE) => {
            Err(OpenError::Foreign(store.to_string()))
        }
        Err(error) => Err(OpenError::unavailable(store, error)),
    }
}

/// Reads whose the file is, its format and how many things it holds, and writes nothing.
async fn inspect(path: &Path) -> sqlx::Result<(i32, i64, i64)> {
    // Even a reader makes a log beside the file, unless it is told that there is none to read.
    let has_log = beside(path, "-wal").try_exists()?;
    let mut reader = options(path).read_only(true).immutable(!has_log).connect().await?;
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    let found = sqlx::query_as(sql).fetch_one(&mut reader).await;
    reader.close().await?;
    found
}

async fn migrate(path: &Path, missing: &[&'static str]) -> sqlx::Result<()> {
    let mut writer = options(path).journal_mode(SqliteJournalMode::Wal).connect().await?;
    let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
    if !missing.is_empty() {
        let (steps, format) = (missing.concat(), MIGRATIONS.len());
        let sql = format!("{steps} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {format}");
        transaction.execute(AssertSqlSafe(sql)).await?;
    }
    // The lock proves that they are dead, so their tasks need not wait for a lease to lapse.
    transaction.execute("DELETE FROM runners").await?;
    transaction.commit().await?;
    writer.close().await
}

fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.append(true).create(true).mode(PRIVATE);
    options
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
