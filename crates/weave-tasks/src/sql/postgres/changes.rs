//! Hearing of other replicas' writes. A notice is its sender's mark followed by a task's ID.

use std::{io, sync::Arc, time::Duration};

use futures::stream::BoxStream;
use sqlx::{
    AssertSqlSafe, Connection, Executor,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::time::{sleep, timeout};

use super::{connections::within, schema::unavailable, servers::Servers, session};
use crate::{
    log::Change,
    sql::{OpenError, backend::WAIT_LIMIT},
};

/// After this long without news, the connection must show that it is alive.
const QUIET_LIMIT: Duration = Duration::from_secs(3);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const NOT_HEARD: &str = "notifications do not arrive; behind a pooler in transaction mode, name the server itself \
    with the URL's direct_host and direct_port";

/// A mark for one store's notices. All marks are of one length.
pub(super) fn new_sender() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Fails if notices do not arrive, as they do not through a pooler in transaction mode.
pub(super) async fn check(servers: &Servers) -> Result<(), OpenError> {
    let channel = format!("weave_{}", new_sender());
    let checked = async {
        // First, since a listener tries again in silence where this says why it cannot connect.
        let mut sender = servers.open(session::without_settings).await?;
        let mut listener = servers.open(|options| listen(options, &channel)).await?;
        sender.execute(AssertSqlSafe(format!("NOTIFY {channel}"))).await?;
        let is_heard = matches!(timeout(WAIT_LIMIT, listener.try_recv()).await, Ok(Ok(Some(_))));
        sender.close().await.ok();
        if is_heard { Ok(()) } else { Err(io::Error::other(NOT_HEARD).into()) }
    };
    within(4 * WAIT_LIMIT, checked).await.map_err(unavailable)
}

pub(super) fn follow(servers: Arc<Servers>, agent: i64, us: String) -> BoxStream<'static, Change> {
    Box::pin(async_stream::stream! {
        let channel = format!("weave_{agent}");
        loop {
            if let Ok(mut listener) = servers.open(|options| listen(options, &channel)).await {
                yield Change::Missed;
                while let Some(notice) = next_notice(&mut listener).await {
                    match notice.split_at_checked(us.len()) {
                        Some((sender, task)) if sender != us => yield Change::Task(task.into()),
                        _ => {}
                    }
                }
                tracing::warn!("the connection that brings news of other replicas was lost");
            }
            sleep(RECONNECT_PAUSE).await;
        }
    })
}

async fn listen(options: PgConnectOptions, channel: &str) -> sqlx::Result<PgListener> {
    // A listener needs a pool. A new one each time leaves no dead connection in the way.
    let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
    // The pool pauses between its tries for up to a fifth of this.
    let pool = pool.acquire_timeout(WAIT_LIMIT);
    let mut listener = PgListener::connect_with(&pool.connect_lazy_with(options)).await?;
    listener.eager_reconnect(false);
    session::require_primary(&listener.fetch_one(session::IS_READ_ONLY).await?)?;
    listener.listen(channel).await?;
    Ok(listener)
}

/// `None` once the connection is lost or silent.
async fn next_notice(listener: &mut PgListener) -> Option<String> {
    loop {
        match timeout(QUIET_LIMIT, listener.try_recv()).await {
            Ok(notice) => return Some(notice.ok()??.payload().to_owned()),
            Err(_) => within(QUIET_LIMIT, listener.execute("SELECT")).await.ok()?,
        };
    }
}
