//! The schema's format and its migrations.

use std::{sync::Arc, time::Duration};

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, query_as, query_scalar};

use super::{connections::within, servers::Servers, session};
use crate::sql::{OpenError, backend::WAIT_LIMIT, error::missing_migrations};

const MIGRATIONS: &[&str] =
    &[include_str!("format-1.sql"), include_str!("format-2.sql"), include_str!("format-3.sql")];
const FUNCTIONS: &str = include_str!("functions.sql");
const STORE: &str = "the PostgreSQL schema \"weave\"";
const OPEN_LIMIT: Duration = Duration::from_secs(60);

/// A client that stalls with this lock is cut off for being idle.
const TAKE_TURN: &str = "SELECT pg_advisory_xact_lock(x'57656176'::integer, 0)";

const ALLOW_TIME: &str = "
    SELECT set_config(name, '50s', false)
    FROM unnest(ARRAY['lock_timeout', 'statement_timeout', 'transaction_timeout']) AS name
    WHERE current_setting(name, true) IS NOT NULL";

const INSPECT: &str = "
    SELECT count(DISTINCT nspname) > 0, count(relname) = 0, coalesce(bool_or(relname = 'weave_format'), false)
    FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid WHERE nspname = 'weave'";

/// Brings the schema up to the present format, unless it is not ours to change, and gives the agent's number.
pub(super) async fn prepare(servers: Arc<Servers>, namespace: &str) -> Result<i64, OpenError> {
    let prepared = within(OPEN_LIMIT, async {
        let mut connection = session::connect(servers).await?;
        connection.execute(ALLOW_TIME).await?;
        let mut transaction = connection.begin().await?;
        transaction.execute(TAKE_TURN).await?;
        if let Err(refusal) = migrate(&mut transaction).await? {
            return Ok(Err(refusal));
        }
        let agent = enrol(&mut transaction, namespace).await?;
        transaction.commit().await?;
        connection.close().await.ok();
        Ok(Ok(agent))
    });
    prepared.await.map_err(unavailable)?
}

pub(super) async fn check(servers: Arc<Servers>) -> Result<(), OpenError> {
    let surveyed = within(OPEN_LIMIT, async {
        let mut connection = session::connect(servers).await?;
        let (_, missing) = within(WAIT_LIMIT, survey(&mut connection)).await?;
        connection.close().await.ok();
        Ok(missing.map(drop))
    });
    surveyed.await.map_err(unavailable)?
}

/// The number of an agent that has used a schema which this release can read.
pub(super) async fn find_agent(servers: Arc<Servers>, namespace: &str) -> Result<i64, OpenError> {
    check(servers.clone()).await?;
    let found = within(OPEN_LIMIT, async {
        let mut connection = session::connect(servers).await?;
        let agent = query_scalar("SELECT number FROM agents WHERE namespace = $1").bind(namespace);
        agent.fetch_optional(&mut connection).await
    });
    let unknown = || OpenError::unavailable(STORE, format!("it has never been used by {namespace}"));
    found.await.map_err(unavailable)?.ok_or_else(unknown)
}

/// The driver's message already holds its cause, which would otherwise be printed twice.
pub(super) fn unavailable(error: sqlx::Error) -> OpenError {
    OpenError::unavailable(STORE, error.to_string())
}

/// Whether the schema exists, and the migrations that it lacks.
async fn survey(
    connection: &mut PgConnection,
) -> sqlx::Result<(bool, Result<&'static [&'static str], OpenError>)> {
    let (exists, is_empty, is_ours): (bool, bool, bool) =
        query_as(INSPECT).fetch_one(&mut *connection).await?;
    let format = match (is_ours, is_empty) {
        (true, _) => query_scalar("SELECT version FROM weave.weave_format").fetch_one(connection).await?,
        (false, true) => 0,
        (false, false) => return Ok((exists, Err(OpenError::Foreign(STORE.into())))),
    };
    Ok((exists, missing_migrations(MIGRATIONS, format, STORE)))
}

async fn migrate(connection: &mut PgConnection) -> sqlx::Result<Result<(), OpenError>> {
    let (exists, missing) = survey(connection).await?;
    let steps = match missing {
        Ok([]) => return Ok(Ok(())),
        Ok(missing) => missing.concat(),
        Err(refusal) => return Ok(Err(refusal)),
    };
    // `IF NOT EXISTS` would ask for the right to make schemas even where one was made for us.
    let create = if exists { "" } else { "CREATE SCHEMA weave;" };
    let sql = format!("{create} {steps} {FUNCTIONS} UPDATE weave_format SET version = {}", MIGRATIONS.len());
    connection.execute(AssertSqlSafe(sql)).await.map(|_| Ok(()))
}

async fn enrol(connection: &mut PgConnection, namespace: &str) -> sqlx::Result<i64> {
    let sql = "
        WITH known AS (SELECT number FROM agents WHERE namespace = $1),
        added AS (INSERT INTO agents (namespace) SELECT $1 WHERE NOT EXISTS (TABLE known) RETURNING number)
        TABLE known UNION ALL TABLE added";
    query_scalar(sql).bind(namespace).fetch_one(connection).await
}
