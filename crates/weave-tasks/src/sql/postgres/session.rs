//! From a URL to a connection that is set up as the store needs.

use sqlx::{ConnectOptions, Executor, PgConnection, postgres::PgConnectOptions};

use crate::sql::OpenError;

const PARAMETERS: [&str; 11] = [
    "application_name",
    "dbname",
    "host",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// The time limits end whatever a stalled client has begun. The planner's settings hold it to the indexes even
/// when it plans for a table that is still small. A setting that an older server lacks is left out.
const SETTINGS: &str = "
    SELECT set_config(name, wanted, false) FROM (VALUES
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

/// No error quotes the URL. Nor does sqlx get to see a parameter that it would log for being unknown.
pub(super) fn options(url: &str) -> Result<PgConnectOptions, OpenError> {
    let refuse = |reason: &str| OpenError::Url(reason.to_owned());
    let rest = (url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://")))
        .ok_or_else(|| refuse("must start with postgres://"))?;
    if rest.split_once(['/', '?', '#']).is_some_and(|(_, after_host)| after_host.contains('@')) {
        return Err(refuse("has an @ after its host; percent-encode any @, /, ? or # in a name or password"));
    }
    let mut parameters = rest.split_once('?').into_iter().flat_map(|(_, query)| query.split_terminator('&'));
    if !parameters.all(|pair| pair.split_once('=').is_some_and(|(name, _)| PARAMETERS.contains(&name))) {
        return Err(refuse(&format!("has a parameter other than {}", PARAMETERS.join(", "))));
    }
    let options: PgConnectOptions = url.parse().map_err(|_| refuse("has a bad host, port or sslmode"))?;
    let name = options.get_application_name().unwrap_or("weave").to_owned();
    Ok(options.application_name(&name).disable_statement_logging())
}

pub(super) async fn connect(options: PgConnectOptions) -> sqlx::Result<PgConnection> {
    let mut connection = options.connect().await?;
    connection.execute(SETTINGS).await?;
    // A standby's reads may lack acknowledged writes.
    if sqlx::query_scalar("SELECT pg_is_in_recovery()").fetch_one(&mut connection).await? {
        return Err(sqlx::Error::Configuration("the server is a standby, not the primary".into()));
    }
    Ok(connection)
}
