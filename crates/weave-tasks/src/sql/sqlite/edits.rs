//! One group of edits as one transaction. An edit that conflicts changes nothing, so none needs undoing.

use bytes::Bytes;
use sqlx::{Connection, QueryBuilder, SqliteConnection, query, query_as, query_scalar};

use crate::sql::{
    columns::{RecordRow, TaskRow},
    group::Edit,
    store::now,
};

const MAX_ROWS: usize = 128;

/// Its task's number, its place and its bytes.
type NewEntry = (i64, i64, Bytes);

const ADD_TASK: &str = "
    INSERT INTO tasks
        (id, owner, version, length, context, state, status_time, runner, wake_at, awaiting, ended_at, head, bytes)
    SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $15
    WHERE NOT EXISTS (SELECT 1 FROM claims WHERE key = $13)
    ON CONFLICT (id) DO NOTHING
    RETURNING number, length";

/// `REPLACE` would not fire the trigger that takes the old value out of its owner's usage.
const PUT_RECORD: &str = "
    INSERT INTO records (key, expires_at, value, owner, bytes) VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (key) DO UPDATE SET expires_at = $2, value = $3, owner = $4, bytes = $5";

const REPLACE_TASK: &str = "
    UPDATE tasks SET
        version = $3, length = length + $4, context = $5, state = $6, status_time = $7,
        runner = $8, wake_at = $9, awaiting = $10, ended_at = $11, head = $12, bytes = $15
    WHERE id = $1 AND owner = $2 AND version = $14 AND NOT EXISTS (SELECT 1 FROM claims WHERE key = $13)
    RETURNING number, length";

pub(super) async fn commit(writer: &mut SqliteConnection, group: Vec<Edit>) -> sqlx::Result<Vec<bool>> {
    let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
    let (mut saved, mut entries) = (Vec::with_capacity(group.len()), Vec::new());
    for edit in group {
        saved.push(match edit {
            Edit::Task(task) => write(&mut transaction, *task, &mut entries).await?,
            Edit::Record(record) => swap(&mut transaction, record).await?,
        });
    }
    add_entries(&mut transaction, &entries).await?;
    transaction.commit().await?;
    Ok(saved)
}

async fn write(
    writer: &mut SqliteConnection,
    task: TaskRow,
    entries: &mut Vec<NewEntry>,
) -> sqlx::Result<bool> {
    let added = task.entries.len() as i64;
    let written: Vec<(i64, i64)> = query_as(if task.replaces == 0 { ADD_TASK } else { REPLACE_TASK })
        .bind(task.id)
        .bind(task.owner)
        .bind(task.version)
        .bind(added)
        .bind(task.context)
        .bind(task.state)
        .bind(task.status_time)
        .bind(task.runner)
        .bind(task.wake_at)
        .bind(task.awaiting)
        .bind(task.ended_at)
        .bind(task.head)
        .bind(&task.claim_key)
        .bind(task.replaces)
        .bind(task.bytes)
        .fetch_all(&mut *writer)
        .await?;
    let [(number, length)] = written[..] else { return Ok(false) };

    entries.extend((length - added..).zip(task.entries).map(|(place, entry)| (number, place, entry)));
    if task.claim.is_some() {
        let add = query("INSERT INTO claims (key, task, claim) VALUES ($1, $2, $3)");
        add.bind(task.claim_key).bind(number).bind(task.claim).execute(writer).await?;
    }
    Ok(true)
}

/// Each statement is a trip to the connection's thread. Their sizes are powers of two, so that few are ever prepared.
async fn add_entries(writer: &mut SqliteConnection, mut entries: &[NewEntry]) -> sqlx::Result<()> {
    while let Some(power) = entries.len().min(MAX_ROWS).checked_ilog2() {
        let (rows, rest) = entries.split_at(1 << power);
        let mut add = QueryBuilder::new("INSERT INTO entries (task, place, entry) ");
        add.push_values(rows, |mut row, (task, place, entry)| {
            row.push_bind(task).push_bind(place).push_bind(&**entry);
        });
        add.build().execute(&mut *writer).await?;
        entries = rest;
    }
    Ok(())
}

async fn swap(writer: &mut SqliteConnection, record: RecordRow) -> sqlx::Result<bool> {
    let live = query_scalar("SELECT value FROM records WHERE key = $1 AND coalesce(expires_at > $2, TRUE)");
    let found: Option<Vec<u8>> = live.bind(&record.key).bind(now()).fetch_optional(&mut *writer).await?;
    if found.as_deref() != record.expected.as_deref() {
        return Ok(false);
    }
    let change = match record.value {
        Some(value) => query(PUT_RECORD)
            .bind(record.key)
            .bind(record.expires_at)
            .bind(&*value)
            .bind(record.owner)
            .bind(record.bytes),
        None => query("DELETE FROM records WHERE key = $1").bind(record.key),
    };
    change.execute(writer).await.map(|_| true)
}
