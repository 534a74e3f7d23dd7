//! One group of edits as one transaction. An edit that conflicts changes nothing, so none needs undoing.
//!
//! Any error ends the whole transaction. Saying so with `OR ROLLBACK` spares SQLite a journal for each statement.

use rusqlite::{Connection, OptionalExtension, Result, ToSql, TransactionBehavior, params};

use crate::sql::{
    columns::{RecordRow, TaskRow},
    group::Edit,
    store::now,
};

const ADD_TASK: &str = "
    INSERT OR ROLLBACK INTO tasks
        (state, status_time, runner, wake_at, awaiting, ended_at, context, held, id, owner, version, length, head, bytes)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
    ON CONFLICT (id) DO NOTHING";

const FIND_TASK: &str = "
    SELECT number, length,
        (state, status_time, runner, wake_at, awaiting, ended_at, context, held) IS (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
    FROM tasks WHERE id = ?9 AND owner = ?10 AND version = ?11";

/// SQLite rewrites an index whenever a column of it is set, even to the value that it has.
const REINDEX_TASK: &str = "
    UPDATE OR ROLLBACK tasks
    SET (state, status_time, runner, wake_at, awaiting, ended_at, context, held) = (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
    WHERE number = ?9";

const GROW_TASK: &str =
    "UPDATE OR ROLLBACK tasks SET version = ?2, length = ?3, head = ?4, bytes = ?5 WHERE number = ?1";

/// `REPLACE` would not fire the trigger that takes the old value out of its owner's usage.
const PUT_RECORD: &str = "
    INSERT OR ROLLBACK INTO records (key, expires_at, value, owner, bytes) VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT (key) DO UPDATE SET expires_at = ?2, value = ?3, owner = ?4, bytes = ?5";

pub(super) fn commit(writer: &mut Connection, group: &[Edit]) -> Result<Vec<bool>> {
    let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let saved = group.iter().map(|edit| match edit {
        Edit::Task(task) => write(&transaction, task),
        Edit::Record(record) => swap(&transaction, record),
    });
    let saved = saved.collect::<Result<_>>()?;
    transaction.commit().map(|()| saved)
}

fn write(writer: &Connection, task: &TaskRow) -> Result<bool> {
    if let Some(key) = &task.claim_key
        && writer.prepare_cached("SELECT 1 FROM claims WHERE key = ?1")?.exists([key])?
    {
        return Ok(false);
    }
    let written = if task.replaces == 0 { add_task(writer, task) } else { replace_task(writer, task) };
    let Some((number, length)) = written? else { return Ok(false) };

    let mut add = writer.prepare_cached("INSERT INTO entries (task, place, entry) VALUES (?1, ?2, ?3)")?;
    for (place, entry) in (length..).zip(&task.entries) {
        add.execute((number, place, &**entry))?;
    }
    if let Some(claim) = &task.claim {
        let mut add = writer.prepare_cached("INSERT INTO claims (key, task, claim) VALUES (?1, ?2, ?3)")?;
        add.execute((&task.claim_key, number, claim))?;
    }
    Ok(true)
}

/// Gives the task's number and how many entries it had, unless there is a conflict.
fn add_task(writer: &Connection, task: &TaskRow) -> Result<Option<(i64, i64)>> {
    let rest = params![task.id, task.owner, task.version, task.entries.len() as i64, task.head, task.bytes];
    let added = writer.prepare_cached(ADD_TASK)?.execute(&*indexed_and(task, rest))?;
    Ok((added == 1).then(|| (writer.last_insert_rowid(), 0)))
}

/// Gives the same as [`add_task`].
fn replace_task(writer: &Connection, task: &TaskRow) -> Result<Option<(i64, i64)>> {
    let mut find = writer.prepare_cached(FIND_TASK)?;
    let found = find.query_row(&*indexed_and(task, params![task.id, task.owner, task.replaces]), |row| {
        <(i64, i64, bool)>::try_from(row)
    });
    let Some((number, length, is_indexed)) = found.optional()? else { return Ok(None) };
    if !is_indexed {
        writer.prepare_cached(REINDEX_TASK)?.execute(&*indexed_and(task, params![number]))?;
    }
    let grown = length + task.entries.len() as i64;
    writer.prepare_cached(GROW_TASK)?.execute((number, task.version, grown, &task.head, task.bytes))?;
    Ok(Some((number, length)))
}

/// The eight indexed columns that a write may change, and then `rest`.
fn indexed_and<'a>(task: &'a TaskRow, rest: &[&'a dyn ToSql]) -> Vec<&'a dyn ToSql> {
    let TaskRow { state, status_time, runner, wake_at, awaiting, ended_at, context, held, .. } = task;
    let indexed: &[&dyn ToSql] = &[state, status_time, runner, wake_at, awaiting, ended_at, context, held];
    [indexed, rest].concat()
}

fn swap(writer: &Connection, record: &RecordRow) -> Result<bool> {
    let RecordRow { key, expected, value, expires_at, owner, bytes } = record;
    let live = "SELECT value FROM records WHERE key = ?1 AND coalesce(expires_at > ?2, TRUE)";
    let found: Option<Vec<u8>> =
        writer.prepare_cached(live)?.query_row((key, now()), |row| row.get(0)).optional()?;
    if found.as_deref() != expected.as_deref() {
        return Ok(false);
    }
    match value {
        Some(value) => writer.prepare_cached(PUT_RECORD)?.execute((key, expires_at, &**value, owner, bytes)),
        None => writer.prepare_cached("DELETE FROM records WHERE key = ?1")?.execute([key]),
    }
    .map(|_| true)
}
