//! Taking possession of the file: its lock, its format and its migrations.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, config::DbConfig};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use crate::sql::{OpenError, backend::too_slow, error::missing_migrations};

const MIGRATIONS: &[&str] =
    &[include_str!("format-1.sql"), include_str!("format-2.sql"), include_str!("format-3.sql")];
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Weav");
const PRIVATE: u32 = 0o600;
const PREDECESSOR_LIMIT: Duration = Duration::from_secs(5);
/// Opening replays the write-ahead log that a crash left.
const OPEN_LIMIT: Duration = Duration::from_secs(60);
const BUSY_LIMIT: Duration = Duration::from_secs(4);
/// Its limit is 512, with room for the name of a journal.
const MAX_PATH_BYTES: usize = 503;
const CACHED_STATEMENTS: usize = 64;
/// Without `fullfsync`, macOS leaves a commit in the drive's cache. A log of 16 MB lets a page that changes often be
/// copied to the file seldom.
const SETTINGS: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 3900; PRAGMA journal_size_limit = 16777216";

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
    off_the_runtime(path, move |path| migrate(path, missing)).await
}

/// Gives the real path of a store that this release can read.
pub(super) async fn existing(path: &Path) -> Result<PathBuf, OpenError> {
    let real_path = path.canonicalize().map_err(|error| OpenError::unavailable(path.display(), error))?;
    match format(&real_path).await? {
        0 => Err(OpenError::Foreign(path.display().to_string())),
        format => missing_migrations(MIGRATIONS, format, path.display()).map(|_| real_path),
    }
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

/// `path` must exist and be absolute.
pub(super) fn connect(path: &Path, pragma: &str) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_LIMIT)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // Otherwise SQLite compiles some statements again for each set of arguments.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.execute_batch(SETTINGS)?;
    connection.execute_batch(pragma).map(|()| connection)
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
    match path.canonicalize()? {
        path if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        path if path.as_os_str().len() > MAX_PATH_BYTES => {
            Err(io::Error::other(format!("SQLite takes no path of over {MAX_PATH_BYTES} bytes")))
        }
        path => Ok(path),
    }
}

async fn format(path: &Path) -> Result<i64, OpenError> {
    let store = path.display();
    let has_log = beside(path, "-wal").try_exists().map_err(|error| OpenError::unavailable(&store, error))?;
    match off_the_runtime(path, move |path| inspect(path, has_log)).await? {
        Some((APPLICATION_ID, format, _)) => Ok(format),
        Some((0, 0, 0)) => Ok(0),
        _ => Err(OpenError::Foreign(store.to_string())),
    }
}

/// Reads whose the file is, its format and how many things it holds, if it is a database. It changes no data.
fn inspect(path: &Path, has_log: bool) -> rusqlite::Result<Option<(i32, i64, i64)>> {
    // Even a reader makes a log beside the file, unless it is told that there is none to read.
    let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let reader = Connection::open_with_flags(format!("file:{name}?immutable={}", !has_log), flags)?;
    reader.busy_timeout(BUSY_LIMIT)?;
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    match reader.query_one(sql, [], |row| row.try_into()) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => Ok(None),
        found => found.map(Some),
    }
}

fn migrate(path: &Path, missing: &[&str]) -> rusqlite::Result<()> {
    let mut writer = connect(path, "PRAGMA journal_mode = WAL")?;
    let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if !missing.is_empty() {
        transaction.execute_batch(&missing.concat())?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    }
    // The lock proves that they are dead, so their tasks need not wait for a lease to lapse.
    transaction.execute("DELETE FROM runners", [])?;
    transaction.commit()
}

async fn off_the_runtime<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> rusqlite::Result<T> + Send + 'static,
) -> Result<T, OpenError> {
    let own = path.to_owned();
    let done = async {
        Ok(timeout(OPEN_LIMIT, spawn_blocking(move || work(&own))).await.map_err(|_| too_slow())???)
    };
    done.await.map_err(|error: weave_a2a::BoxError| OpenError::unavailable(path.display(), error))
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
