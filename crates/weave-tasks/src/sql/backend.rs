//! What each database does in its own way.

use std::borrow::Cow;

use sqlx::{AssertSqlSafe, Database, Encode, Type, query::Query};
use weave_a2a::async_trait;

use super::group::Edit;

#[async_trait]
pub(super) trait Backend: Send + Sync + 'static {
    /// The number that sets this agent's rows apart from others'.
    fn agent(&self) -> i64;

    /// SQL for the database's clock, in milliseconds since 1970.
    fn clock(&self) -> &'static str;

    /// Runs a query whose columns are all bytes.
    async fn rows(&self, statement: Statement) -> sqlx::Result<Vec<Vec<Vec<u8>>>>;

    /// Runs a query that gives one number.
    async fn number(&self, statement: Statement) -> sqlx::Result<i64>;

    /// Runs a statement that changes one row.
    async fn execute(&self, statement: Statement) -> sqlx::Result<()>;

    /// Commits, as one, the edits whose conditions hold, and says which those were.
    async fn commit(&self, group: Vec<Edit>) -> sqlx::Result<Vec<bool>>;

    /// Deletes up to `limit` tasks that ended before `before`, and says how many.
    async fn prune(&self, before: i64, limit: i64) -> sqlx::Result<i64>;

    /// Deletes dead runners and up to `limit` records that have expired by `now`, and says how many records.
    async fn sweep(&self, now: i64, limit: i64) -> sqlx::Result<i64>;

    async fn close(&self);
}

/// SQL that both databases understand. Whatever comes from outside goes in as an argument, never as text.
pub(super) struct Statement {
    sql: Cow<'static, str>,
    arguments: Vec<Argument>,
}

enum Argument {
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

    pub(super) fn into_query<D: Database>(self) -> Query<'static, D, D::Arguments>
    where
        i64: Type<D> + for<'q> Encode<'q, D>,
        Vec<u8>: Type<D> + for<'q> Encode<'q, D>,
    {
        self.arguments.into_iter().fold(
            sqlx::query(AssertSqlSafe(self.sql)),
            |query, argument| match argument {
                Argument::Number(number) => query.bind(number),
                Argument::Bytes(bytes) => query.bind(bytes),
            },
        )
    }
}
