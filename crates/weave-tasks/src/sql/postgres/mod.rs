mod changes;
mod connections;
mod edits;
mod schema;
mod servers;
mod session;
mod tls;
mod tunnel;
mod url;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{FutureExt, stream::BoxStream};
use sqlx::{AssertSqlSafe, PgConnection, Row, postgres::PgRow};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use weave_a2a::{BoxError, async_trait};

use self::{connections::Connections, servers::Servers, session::Query};
use super::{
    OpenError,
    backend::{Argument, Backend, Statement},
    group::Edit,
    store::Store,
    traits::storage_traits,
};
use crate::log::Change;

const READERS: usize = 4;
/// One for groups, and two so that a lease's renewal and notices need not wait for a group.
const WRITERS: usize = 3;
/// For the notices of a replica that died before it sent them.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);
/// Each announcement wakes every replica, so under load several commits share one.
const ANNOUNCE_PAUSE: Duration = Duration::from_millis(20);

/// Tasks and records in PostgreSQL, shared by an agent's replicas.
///
/// Clones share their connections and count as one replica.
#[derive(Clone)]
pub struct PostgresStore {
    store: Store,
    postgres: Arc<Postgres>,
}

struct Postgres {
    /// For what needs a session.
    direct: Arc<Servers>,
    is_pooled: bool,
    namespace: String,
    agent: i64,
    sender: String,
    /// Fences off a failed commit that the network has yet to deliver.
    failures: AtomicI64,
    has_notices: Notify,
    readers: Arc<Connections<PgConnection>>,
    writers: Arc<Connections<PgConnection>>,
}

impl PostgresStore {
    /// Connects to a `postgres://` URL, and makes or migrates the schema `weave` there.
    ///
    /// Stores with one `namespace` are replicas of each other, and see nothing of any other namespace.
    pub async fn connect(url: &str, namespace: &str) -> Result<Self, OpenError> {
        let [servers, direct] = Servers::of(url)?;
        Box::pin(changes::check(&direct)).await?;
        let agent = schema::prepare(direct.clone(), namespace).await?;
        let postgres = Arc::new(Postgres::new(servers, direct, namespace, agent));
        Ok(Self { store: Store::start(postgres.clone()), postgres })
    }

    /// Connects to a store that exists, to read its tasks while replicas of this or an earlier release may be using
    /// it. It migrates nothing, and every write fails.
    pub async fn connect_read_only(url: &str, namespace: &str) -> Result<Self, OpenError> {
        let [servers, direct] = Servers::of(url)?;
        let agent = schema::find_agent(direct.clone(), namespace).await?;
        let refuse = || async { Err(std::io::Error::other("the store is opened to be read").into()) }.boxed();
        let writers = Connections::new(1, refuse);
        let postgres = Arc::new(Postgres { writers, ..Postgres::new(servers, direct, namespace, agent) });
        Ok(Self { store: Store::read_only(postgres.clone()), postgres })
    }

    /// Fails if the server cannot be reached, or [`connect`](Self::connect) would refuse its schema. It only reads.
    pub async fn check(url: &str) -> Result<(), OpenError> {
        let [servers, direct] = Servers::of(url)?;
        Box::pin(changes::check(&direct)).await?;
        session::connect(servers).await.map_err(schema::unavailable)?;
        schema::check(direct).await
    }
}

storage_traits!(PostgresStore {
    fn changes(&self) -> BoxStream<'static, Change> {
        let Postgres { direct, agent, sender, .. } = &*self.postgres;
        changes::follow(direct.clone(), *agent, sender.clone())
    }
});

impl std::fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PostgresStore").field("namespace", &self.postgres.namespace).finish_non_exhaustive()
    }
}

#[async_trait]
impl Backend for Postgres {
    fn agent(&self) -> i64 {
        self.agent
    }

    fn clock(&self) -> &'static str {
        "clock()"
    }

    async fn rows(&self, statement: Statement) -> Result<Vec<Vec<Vec<u8>>>, BoxError> {
        let rows = self.fetch(&self.readers, query(statement)).await?;
        rows.iter().map(|row| (0..row.len()).map(|column| Ok(row.try_get(column)?)).collect()).collect()
    }

    async fn number(&self, statement: Statement) -> Result<i64, BoxError> {
        self.value(&self.readers, query(statement)).await
    }

    async fn execute(&self, statement: Statement) -> Result<(), BoxError> {
        Ok(self.fetch(&self.writers, query(statement)).await.map(drop)?)
    }

    async fn commit(&self, group: Vec<Edit>) -> Result<Vec<bool>, BoxError> {
        let commit = edits::commit(self.agent, &self.sender, self.failures.load(SeqCst), &group);
        let saved: Result<Vec<i64>, _> = self.value(&self.writers, commit).await;
        self.failures.fetch_add(saved.is_err().into(), SeqCst);
        if group.iter().any(|edit| matches!(edit, Edit::Task(task) if task.replaces != 0)) {
            self.has_notices.notify_one();
        }
        Ok(edits::in_order(&saved?, &group))
    }

    async fn prune(&self, before: i64, limit: i64) -> Result<i64, BoxError> {
        let statement = Statement::new("SELECT prune($1, $2, $3)");
        self.value(&self.writers, query(statement.number(self.agent).number(before).number(limit))).await
    }

    async fn erase(&self, arguments: Vec<Argument>) -> Result<i64, BoxError> {
        let sql = "SELECT erase($1, $2, $3, $4, $5, $6)".into();
        self.value(&self.writers, query(Statement { sql, arguments })).await
    }

    async fn sweep(&self, now: i64, limit: i64) -> Result<i64, BoxError> {
        let statement = Statement::new("SELECT sweep($1, $2, $3)");
        self.value(&self.writers, query(statement.number(self.agent).number(now).number(limit))).await
    }

    async fn keep_announcing(&self) {
        loop {
            timeout(ANNOUNCE_INTERVAL, self.has_notices.notified()).await.ok();
            self.announce().await;
            sleep(ANNOUNCE_PAUSE).await;
        }
    }

    async fn close(&self) {
        if self.has_notices.notified().now_or_never().is_some() {
            self.announce().await;
        }
        self.readers.close().await;
        self.writers.close().await;
    }
}

impl Postgres {
    fn new(servers: Arc<Servers>, direct: Arc<Servers>, namespace: &str, agent: i64) -> Self {
        Self {
            agent,
            namespace: namespace.to_owned(),
            sender: changes::new_sender(),
            failures: AtomicI64::new(0),
            has_notices: Notify::new(),
            readers: connections(READERS, servers.clone()),
            writers: connections(WRITERS, servers.clone()),
            is_pooled: servers.is_pooled,
            direct,
        }
    }

    /// If it fails, the notices stay for the next time.
    async fn announce(&self) {
        self.fetch(&self.writers, sqlx::query("SELECT announce($1)").bind(self.agent)).await.ok();
    }

    /// A row arrives before its statement commits. Only reading to the end shows that the commit succeeded.
    async fn fetch(
        &self,
        connections: &Arc<Connections<PgConnection>>,
        query: Query,
    ) -> sqlx::Result<Vec<PgRow>> {
        let is_pooled = self.is_pooled;
        connections.run(move |connection| Box::pin(session::fetch(connection, is_pooled, query))).await
    }

    async fn value<T>(
        &self,
        connections: &Arc<Connections<PgConnection>>,
        query: Query,
    ) -> Result<T, BoxError>
    where
        T: for<'r> sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
    {
        Ok(self.fetch(connections, query).await?.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?)
    }
}

fn query(Statement { sql, arguments }: Statement) -> Query {
    arguments.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, argument| match argument {
        Argument::Number(number) => query.bind(number),
        Argument::Bytes(bytes) => query.bind(bytes),
    })
}

fn connections(size: usize, servers: Arc<Servers>) -> Arc<Connections<PgConnection>> {
    Connections::new(size, move || Box::pin(session::connect(servers.clone())))
}
