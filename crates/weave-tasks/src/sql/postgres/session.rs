//! A connection to the primary, set up as the store needs.

use std::{io, sync::Arc};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Executor, PgConnection, Row,
    postgres::{PgArguments, PgConnectOptions, PgRow},
};

use super::servers::Servers;

pub(super) const IS_READ_ONLY: &str =
    "SELECT pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean";

/// The time limits end whatever a stalled client has begun. The planner's settings hold it to the indexes even
/// when it plans for a table that is still small. A setting that an older server lacks is left out.
const SETTINGS: &str = "
    (VALUES
        ('search_path', 'weave'),
        ('default_transaction_isolation', 'read committed'),
        ('idle_in_transaction_session_timeout', '2s'),
        ('lock_timeout', '3s'),
        ('statement_timeout', '4s'),
        ('transaction_timeout', '4500ms'),
        ('tcp_keepalives_idle', '30'),
        ('enable_seqscan', 'off'),
        ('enable_bitmapscan', 'off'),
        ('plan_cache_mode', 'force_generic_plan'),
        ('jit', 'off'),
        ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'))
    ) AS settings (name, wanted) WHERE current_setting(name, true) IS NOT NULL";

pub(super) type Query = sqlx::query::Query<'static, sqlx::Postgres, PgArguments>;

pub(super) async fn connect(servers: Arc<Servers>) -> sqlx::Result<PgConnection> {
    servers.open(|options| set_up(options, servers.is_pooled)).await
}

/// A pooler gives each transaction another session, which it also gives to other clients. So there a query has a
/// transaction of its own that holds the settings, and leaves no prepared statement.
pub(super) async fn fetch(
    connection: &mut PgConnection,
    is_pooled: bool,
    query: Query,
) -> sqlx::Result<Vec<PgRow>> {
    if !is_pooled {
        return query.fetch_all(connection).await;
    }
    let begin = format!("BEGIN ISOLATION LEVEL READ COMMITTED; {IS_READ_ONLY}; {}", settings(true));
    require_primary(
        connection.fetch_all(AssertSqlSafe(begin)).await?.first().ok_or(sqlx::Error::RowNotFound)?,
    )?;
    let rows = query.persistent(false).fetch_all(&mut *connection).await?;
    connection.execute("COMMIT").await.map(|_| rows)
}

/// A connection to the primary that is as the server made it.
pub(super) async fn without_settings(options: PgConnectOptions) -> sqlx::Result<PgConnection> {
    set_up(options, true).await
}

async fn set_up(options: PgConnectOptions, is_pooled: bool) -> sqlx::Result<PgConnection> {
    let mut connection = options.connect().await?;
    if !is_pooled {
        connection.execute(AssertSqlSafe(settings(false))).await?;
    }
    require_primary(&connection.fetch_one(IS_READ_ONLY).await?)?;
    Ok(connection)
}

fn settings(ends_with_transaction: bool) -> String {
    format!("SELECT set_config(name, wanted, {ends_with_transaction}) FROM {SETTINGS}")
}

/// Takes the answer to [`IS_READ_ONLY`]. A standby's reads may lack acknowledged writes.
pub(super) fn require_primary(answer: &PgRow) -> sqlx::Result<()> {
    if answer.try_get(0)? {
        return Err(io::Error::other("the server is a standby or read-only, not the primary").into());
    }
    Ok(())
}
