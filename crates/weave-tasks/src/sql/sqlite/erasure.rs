//! Deleting a task, and what deleted rows leave in the files.

use rusqlite::{Connection, Error, Result, TransactionBehavior, ffi, params_from_iter};

use crate::sql::backend::Argument;

const TASK: &str = "FROM tasks WHERE agent = ?1 AND id = ?2 AND substr(owner, 1) = ?3 AND version = ?4";

/// See [`Backend::erase`](crate::sql::backend::Backend::erase).
pub(super) fn erase(writer: &mut Connection, arguments: &[Argument]) -> Result<i64> {
    let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let keep = format!(
        "UPDATE claims SET task = 0, agent = ?1, claim = ?5, erased_at = ?6 WHERE task = (SELECT number {TASK})"
    );
    transaction.prepare_cached(&keep)?.execute(params_from_iter(arguments))?;
    let erased =
        transaction.prepare_cached(&format!("DELETE {TASK}"))?.execute(params_from_iter(&arguments[..4]))?;
    transaction.commit().map(|()| erased as i64)
}

/// Writes the file anew, and empties the write-ahead log.
///
/// `secure_delete` would not do. It slows every write, and misses what was freed before it was set.
pub(super) fn scrub(writer: &mut Connection) -> Result<()> {
    // The copy goes to a temporary file, since it is as large as the store. After an error the connection is dropped.
    writer.execute_batch("PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY")?;
    match writer.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        false => Ok(()),
        true => {
            let problem = "another connection is reading the write-ahead log";
            Err(Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), Some(problem.into())))
        }
    }
}
