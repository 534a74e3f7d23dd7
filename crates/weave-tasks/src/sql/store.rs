//! Both storage traits, over either database.
//!
//! Each query is written so that only one index fits it. Its cost then does not hang on the planner's statistics.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use weave_a2a::{BoxError, TaskId, Timestamp};

use super::{
    backend::{Backend, Statement},
    columns::{RecordRow, TaskRow, decode, encode, millis_up, name, records_of},
    group::{Edit, Queue},
    listing,
};
use crate::{
    StoreError,
    log::{Claim, Head, Listing, Only, Query, Write, Written},
    records::Record,
};

/// No UTF-8 holds this byte.
const AFTER_ALL_TEXT: u8 = 0xff;
const MAX_KEY_BYTES: usize = 1024;
/// Writes wait while tasks are deleted, and a task may be large.
const PRUNE_STEP: usize = 32;
const SWEEP_STEP: i64 = 256;
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// The `substr` keeps the planner from reaching the task through the owner's index.
const OWNED_TASK: &str = "FROM tasks WHERE agent = $1 AND id = $2 AND substr(owner, 1) = $3";

#[derive(Clone)]
pub(super) struct Store {
    backend: Arc<dyn Backend>,
    queue: Queue,
    agent: i64,
}

impl Store {
    /// The backend is closed after the last clone is dropped and what it queued is committed.
    pub(super) fn start(backend: Arc<dyn Backend>) -> Self {
        let (queue, committing) = Queue::new(backend.clone());
        let store = Self { backend: backend.clone(), queue, agent: backend.agent() };
        tokio::spawn(async move {
            tokio::select! {
                () = committing => {}
                () = keep_sweeping(&*backend) => {}
                () = backend.keep_announcing() => {}
            }
            backend.close().await;
            // Dropping a SQLite backend waits for the disk.
            tokio::task::spawn_blocking(move || drop(backend));
        });
        store
    }

    /// A store that does nothing by itself, and commits nothing.
    pub(super) fn read_only(backend: Arc<dyn Backend>) -> Self {
        Self { queue: Queue::new(backend.clone()).0, agent: backend.agent(), backend }
    }

    pub(super) async fn write(&self, write: Write) -> Result<Written, StoreError> {
        self.queue.submit(Edit::Task(Box::new(TaskRow::new(self.agent, write)?))).await
    }

    pub(super) async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError> {
        let statement = self.about_task(format!("SELECT head {OWNED_TASK}"), owner, task);
        Ok(self.heads(statement).await?.pop())
    }

    pub(super) async fn read(
        &self,
        owner: &str,
        task: &TaskId,
        skip: u64,
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, StoreError> {
        // The first row stands for the task itself, to tell having no more entries from not being there.
        let sql = format!(
            "SELECT entry FROM (
                SELECT -1 AS place, id AS entry {OWNED_TASK}
                UNION ALL SELECT * FROM (
                    SELECT place, entry FROM entries
                    WHERE task = (SELECT number {OWNED_TASK}) AND place >= $4 ORDER BY place LIMIT $5
                ) AS wanted
            ) AS found ORDER BY place"
        );
        let mut rows = self.column(self.about_task(sql, owner, task).number(skip).number(limit)).await?;
        Ok(rows.next().map(|_| rows.map(Bytes::from).collect()))
    }

    pub(super) async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError> {
        let statement =
            Statement::new("SELECT claim FROM claims WHERE key = $1").bytes(name(self.agent, &[owner, key]));
        self.column(statement).await?.next().map(|claim| decode(&claim)).transpose()
    }

    pub(super) async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError> {
        let heads = self.heads(listing::page(self.agent, owner, query)).await?;
        let total = self
            .backend
            .number(listing::total(self.agent, owner, query))
            .await
            .map_err(StoreError::Unavailable)?;
        Ok(Listing::new(heads, total.cast_unsigned()))
    }

    pub(super) async fn renew(&self, runner: &str, lease: Duration) -> Result<(), StoreError> {
        let sql = format!(
            "INSERT INTO runners (agent, name, alive_until) VALUES ($1, $2, {} + $3)
            ON CONFLICT (agent, name) DO UPDATE SET alive_until = excluded.alive_until",
            self.backend.clock()
        );
        let lease = lease.as_millis().min(1 << 62);
        let statement = Statement::new(sql).number(self.agent).bytes(runner).number(lease);
        self.backend.execute(statement).await.map_err(StoreError::Unavailable)
    }

    pub(super) async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError> {
        let alive =
            format!("SELECT 1 FROM runners WHERE agent = $1 AND alive_until > {}", self.backend.clock());
        // Hops through the index from one runner to the next, past the tasks that each holds.
        let dead = format!(
            "WITH RECURSIVE holders (name) AS (
                SELECT (SELECT runner FROM tasks WHERE agent = $1 AND runner IS NOT NULL ORDER BY runner LIMIT 1)
                UNION ALL
                SELECT (SELECT runner FROM tasks WHERE agent = $1 AND runner > name ORDER BY runner LIMIT 1)
                FROM holders WHERE name IS NOT NULL
            )
            SELECT name FROM holders WHERE name IS NOT NULL AND NOT EXISTS ({alive} AND name = holders.name) LIMIT $2"
        );
        let mut due = Vec::new();
        for runner in self.column(Statement::new(dead).number(self.agent).number(limit)).await? {
            let held = format!(
                "SELECT head FROM tasks WHERE agent = $1 AND runner = $2 AND NOT EXISTS ({alive} AND name = $2) LIMIT $3"
            );
            let held = Statement::new(held).number(self.agent).bytes(runner).number(limit - due.len());
            due.extend(self.column(held).await?);
        }
        let woken = Statement::new(
            "SELECT head FROM tasks WHERE agent = $1 AND wake_at <= $2 ORDER BY wake_at LIMIT $3",
        );
        due.extend(self.column(woken.number(self.agent).number(now()).number(limit - due.len())).await?);

        // One damaged task must not keep all the others waiting.
        let report = |error: &StoreError| {
            tracing::error!(error = error as &dyn std::error::Error, "a task that is due cannot be read");
        };
        let mut heads: Vec<Head> =
            due.iter().filter_map(|head| decode(head).inspect_err(report).ok()).collect();
        // A task that was written between two of the queries may be in both.
        let mut seen = std::collections::HashSet::new();
        heads.retain(|head| seen.insert(head.id().clone()));
        Ok(heads)
    }

    pub(super) async fn awaiting_approval(
        &self,
        from: &TaskId,
        limit: usize,
    ) -> Result<Vec<Head>, StoreError> {
        let sql = "SELECT head FROM tasks WHERE agent = $1 AND awaiting >= $2 ORDER BY awaiting LIMIT $3";
        self.heads(Statement::new(sql).number(self.agent).bytes(from.as_str()).number(limit)).await
    }

    pub(super) async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        let mut pruned = 0;
        while pruned < limit {
            let step = PRUNE_STEP.min(limit - pruned) as i64;
            let deleted =
                self.backend.prune(millis_up(before), step).await.map_err(StoreError::Unavailable)?;
            pruned += deleted as usize;
            if deleted < step {
                break;
            }
        }
        let erased = Statement::new("DELETE FROM claims WHERE agent = $1 AND erased_at < $2");
        let erased = erased.number(self.agent).number(millis_up(before));
        self.backend.execute(erased).await.map(|()| pruned).map_err(StoreError::Unavailable)
    }

    /// But for held tasks it needs only the columns of format 1, so that an older release's store can be read as it is.
    pub(super) async fn scan_tasks(
        &self,
        only: Only,
        from: Option<&TaskId>,
        limit: usize,
    ) -> Result<Vec<Head>, StoreError> {
        let wanted = match only {
            Only::All => "id <= $2 ORDER BY id",
            Only::Open => "ended_at IS NULL AND id <= $2 ORDER BY id",
            Only::Held => "held <= $2 ORDER BY held",
        };
        let statement =
            Statement::new(format!("SELECT head FROM tasks WHERE agent = $1 AND {wanted} DESC LIMIT $3"));
        let from = from.map_or(&[AFTER_ALL_TEXT][..], |task| task.as_str().as_bytes());
        self.heads(statement.number(self.agent).bytes(from).number(limit)).await
    }

    pub(super) async fn erase(&self, head: &Head) -> Result<Written, StoreError> {
        let task = self.about_task(String::new(), head.owner(), head.id()).number(head.version());
        let arguments = task.bytes(encode(&Claim::erased())?).number(now()).arguments;
        let erased = self.backend.erase(arguments).await.map_err(StoreError::Unavailable)?;
        Ok(if erased == 0 { Written::Conflict } else { Written::Saved })
    }

    pub(super) async fn scrub(&self) -> Result<(), StoreError> {
        // An expired record is invisible to whoever erases, and may still hold what is erased.
        sweep(&*self.backend).await.map_err(StoreError::Unavailable)?;
        self.backend.scrub().await.map_err(StoreError::Unavailable)
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let sql =
            "SELECT value FROM records WHERE agent = $1 AND key = $2 AND coalesce(expires_at > $3, TRUE)";
        let statement = Statement::new(sql).number(self.agent).bytes(key).number(now());
        Ok(self.column(statement).await?.next().map(Bytes::from))
    }

    pub(super) async fn swap(
        &self,
        key: &str,
        expected: Option<Bytes>,
        new: Option<Record>,
    ) -> Result<Written, StoreError> {
        // A key too long for the index would fail its whole group.
        if key.len() > MAX_KEY_BYTES {
            return Err(StoreError::Full);
        }
        self.queue.submit(Edit::Record(RecordRow::new(self.agent, key, expected, new))).await
    }

    pub(super) async fn scan(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        let start = if after < prefix { prefix.into() } else { format!("{after}\0") };
        let end = [prefix.as_bytes(), &[AFTER_ALL_TEXT]].concat();
        let sql = "SELECT key, value FROM records
            WHERE agent = $1 AND key >= $2 AND key < $3 AND coalesce(expires_at > $4, TRUE) ORDER BY key LIMIT $5";
        let statement =
            Statement::new(sql).number(self.agent).bytes(start).bytes(end).number(now()).number(limit);
        let pair = |row: Vec<Vec<u8>>| {
            let [key, value] = row.try_into().ok()?;
            Some((String::from_utf8(key).ok()?, value.into()))
        };
        let rows = self.backend.rows(statement).await.map_err(StoreError::Unavailable)?;
        let pairs: Option<_> = rows.into_iter().map(pair).collect();
        pairs.ok_or_else(|| StoreError::Corrupt("a record's key is not text".into()))
    }

    pub(super) async fn task_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        self.usage(name(self.agent, &[owner])).await
    }

    pub(super) async fn record_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        self.usage(records_of(self.agent, owner)).await
    }

    async fn usage(&self, owner: Vec<u8>) -> Result<u64, StoreError> {
        let statement = Statement::new("SELECT coalesce((SELECT bytes FROM usage WHERE owner = $1), 0)");
        let bytes = self.backend.number(statement.bytes(owner)).await.map_err(StoreError::Unavailable)?;
        Ok(bytes.max(0).cast_unsigned())
    }

    fn about_task(&self, sql: String, owner: &str, task: &TaskId) -> Statement {
        Statement::new(sql).number(self.agent).bytes(task.as_str()).bytes(name(self.agent, &[owner]))
    }

    async fn column(
        &self,
        statement: Statement,
    ) -> Result<impl Iterator<Item = Vec<u8>> + use<>, StoreError> {
        Ok(self.backend.rows(statement).await.map_err(StoreError::Unavailable)?.into_iter().flatten())
    }

    async fn heads(&self, statement: Statement) -> Result<Vec<Head>, StoreError> {
        self.column(statement).await?.map(|head| decode(&head)).collect()
    }
}

/// Records expire by this process's clock, which set their expiry.
pub(super) fn now() -> i64 {
    Timestamp::now().unix_millis()
}

async fn sweep(backend: &dyn Backend) -> Result<(), BoxError> {
    while backend.sweep(now(), SWEEP_STEP).await? == SWEEP_STEP {}
    Ok(())
}

async fn keep_sweeping(backend: &dyn Backend) {
    loop {
        sweep(backend).await.ok();
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}
