//! What each database does in its own way.

use std::{borrow::Cow, io, time::Duration};

use weave_a2a::{BoxError, async_trait};

use super::group::Edit;

/// For a turn at a connection or in a group.
pub(super) const WAIT_LIMIT: Duration = Duration::from_secs(5);
/// Longer than the database's own limits, so that we seldom give up on a write that it goes on to commit.
pub(super) const WORK_LIMIT: Duration = Duration::from_secs(8);

#[async_trait]
pub(super) trait Backend: Send + Sync + 'static {
    /// The number that sets this agent's rows apart from others'.
    fn agent(&self) -> i64;

    /// SQL for the database's clock, in milliseconds since 1970.
    fn clock(&self) -> &'static str;

    /// Runs a query whose columns are all bytes.
    async fn rows(&self, statement: Statement) -> Result<Vec<Vec<Vec<u8>>>, BoxError>;

    /// Runs a query that gives one number.
    async fn number(&self, statement: Statement) -> Result<i64, BoxError>;

    /// Runs a statement that changes few rows.
    async fn execute(&self, statement: Statement) -> Result<(), BoxError>;

    /// Commits, as one, the edits whose conditions hold, and says which those were.
    async fn commit(&self, group: Vec<Edit>) -> Result<Vec<bool>, BoxError>;

    /// Deletes up to `limit` tasks that ended before `before`, and says how many.
    async fn prune(&self, before: i64, limit: i64) -> Result<i64, BoxError>;

    /// Deletes a task, keeps its claims, and says how many tasks that was. The arguments are the agent, the task's
    /// ID, owner and version, what its claims become, and the time.
    async fn erase(&self, arguments: Vec<Argument>) -> Result<i64, BoxError>;

    /// Overwrites what deleted rows have left behind.
    async fn scrub(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Deletes dead runners and up to `limit` records that have expired by `now`, and says how many records.
    async fn sweep(&self, now: i64, limit: i64) -> Result<i64, BoxError>;

    /// Tells other replicas of commits, for as long as it is polled.
    async fn keep_announcing(&self) {
        std::future::pending().await
    }

    /// For a database that wants to be told.
    async fn close(&self) {}
}

/// SQL that both databases understand. Whatever comes from outside goes in as an argument, never as text.
pub(super) struct Statement {
    pub(super) sql: Cow<'static, str>,
    pub(super) arguments: Vec<Argument>,
}

pub(super) enum Argument {
    Number(i64),
    Bytes(Vec<u8>),
}

impl Statement {
    pub(super) fn new(sql: impl Into<Cow<'static, str>>) -> Self {
        Self { sql: sql.into(), arguments: Vec::new() }
    }

    pub(super) fn number(mut self, number: impl TryInto<i64>) -> Self {
        self.arguments.push(Argument::Number(number.try_into().unwrap_or(i64::MAX)));
        self
    }

    pub(super) fn bytes(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.arguments.push(Argument::Bytes(bytes.into()));
        self
    }
}

pub(super) fn too_slow() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "no answer in time")
}
