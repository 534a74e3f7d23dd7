mod changes;
mod connections;
mod edits;
mod schema;
mod servers;
mod session;
mod tls;
mod tunnel;
mod url;

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::SeqCst},
};

use futures::stream::BoxStream;
use sqlx::{AssertSqlSafe, PgConnection, Row, postgres::PgArguments, query::Query};
use weave_a2a::{BoxError, async_trait};

use self::{connections::Connections, servers::Servers};
use super::{
    OpenError,
    backend::{Argument, Backend, Statement},
    group::Edit,
    store::Store,
    traits::storage_traits,
};
use crate::log::Change;

const READERS: usize = 4;
/// One for groups, and one so that a lease's renewal need not wait for a group.
const WRITERS: usize = 2;

/// Tasks and records in PostgreSQL, shared by an agent's replicas.
///
/// Clones share their connections and count as one replica.
#[derive(Clone)]
pub struct PostgresStore {
    store: Store,
    postgres: Arc<Postgres>,
}

struct Postgres {
    servers: Arc<Servers>,
    namespace: String,
    agent: i64,
    sender: String,
    /// Fences off a failed commit that the network has yet to deliver.
    failures: AtomicI64,
    readers: Arc<Connections<PgConnection>>,
    writers: Arc<Connections<PgConnection>>,
}

impl PostgresStore {
    /// Connects to a `postgres://` URL, and makes or migrates the schema `weave` there.
    ///
    /// Stores with one `namespace` are replicas of each other, and see nothing of any other namespace.
    pub async fn connect(url: &str, namespace: &str) -> Result<Self, OpenError> {
        let servers = Servers::of(url)?;
        let postgres = Arc::new(Postgres {
            agent: schema::prepare(servers.clone(), namespace).await?,
            namespace: namespace.to_owned(),
            sender: changes::new_sender(),
            failures: AtomicI64::new(0),
            readers: connections(READERS, servers.clone()),
            writers: connections(WRITERS, servers.clone()),
            servers,
        });
        Ok(Self { store: Store::start(postgres.clone()), postgres })
    }

    /// Fails if the server cannot be reached, or [`connect`](Self::connect) would refuse its schema. It only reads.
    pub async fn check(url: &str) -> Result<(), OpenError> {
        schema::check(Servers::of(url)?).await
    }
}

storage_traits!(PostgresStore {
    fn changes(&self) -> BoxStream<'static, Change> {
        let Postgres { servers, agent, sender, .. } = &*self.postgres;
        changes::follow(servers.clone(), *agent, sender.clone())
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
        let rows = self.readers.run(|reader| Box::pin(query(statement).fetch_all(reader))).await?;
        rows.iter().map(|row| (0..row.len()).map(|column| Ok(row.try_get(column)?)).collect()).collect()
    }

    async fn number(&self, statement: Statement) -> Result<i64, BoxError> {
        number(&self.readers, statement).await
    }

    async fn execute(&self, statement: Statement) -> Result<(), BoxError> {
        Ok(self.writers.run(|writer| Box::pin(query(statement).execute(writer))).await.map(drop)?)
    }

    async fn commit(&self, group: Vec<Edit>) -> Result<Vec<bool>, BoxError> {
        let (agent, sender, failures) = (self.agent, self.sender.clone(), self.failures.load(SeqCst));
        let saved = self
            .writers
            .run(move |writer| Box::pin(edits::commit(writer, agent, sender, failures, group)))
            .await;
        self.failures.fetch_add(saved.is_err().into(), SeqCst);
        Ok(saved?)
    }

    async fn prune(&self, before: i64, limit: i64) -> Result<i64, BoxError> {
        let statement = Statement::new("SELECT prune($1, $2, $3)");
        number(&self.writers, statement.number(self.agent).number(before).number(limit)).await
    }

    async fn sweep(&self, now: i64, limit: i64) -> Result<i64, BoxError> {
        let statement = Statement::new("SELECT sweep($1, $2, $3)");
        number(&self.writers, statement.number(self.agent).number(now).number(limit)).await
    }

    async fn close(&self) {
        self.readers.close().await;
        self.writers.close().await;
    }
}

async fn number(connections: &Arc<Connections<PgConnection>>, statement: Statement) -> Result<i64, BoxError> {
    let rows = connections.run(|connection| Box::pin(query(statement).fetch_all(connection))).await?;
    Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?)
}

fn query(Statement { sql, arguments }: Statement) -> Query<'static, sqlx::Postgres, PgArguments> {
    arguments.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, argument| match argument {
        Argument::Number(number) => query.bind(number),
        Argument::Bytes(bytes) => query.bind(bytes),
    })
}

fn connections(size: usize, servers: Arc<Servers>) -> Arc<Connections<PgConnection>> {
    Connections::new(size, move || Box::pin(session::connect(servers.clone())))
}
