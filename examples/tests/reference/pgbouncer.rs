//! The PostgreSQL store behind PgBouncer.

use std::path::PathBuf;

use rustix::process::geteuid;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};
use weave::{a2a::TaskId, tasks::PostgresStore};
use weave_dev::contract::{self, Subject};

use crate::{
    connecting::replicas_hear_each_other, fleet::eventually, postgres::Postgres, process::lasting_port,
};

pub(crate) struct PgBouncer {
    _process: Child,
    /// It names no way past the pooler.
    url: String,
    server_port: u16,
}

impl PgBouncer {
    /// With its default settings, but for `more`.
    async fn start(database: &Postgres, more: &str) -> Self {
        let port = lasting_port();
        let users = database.write("users.txt", &format!("\"weave\" \"{}\"\n", database.password));
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_file = {users}\nlog_connections = 0\nlog_disconnections = 0\n{more}",
            database.port
        );
        let program =
            PathBuf::from(std::env::var_os("WEAVE_TEST_PGBOUNCER").expect("set by cargo xtask interop"));
        // An unpacked Debian package has its libraries beside it.
        let libraries = program.with_file_name(format!("../lib/{}-linux-gnu", std::env::consts::ARCH));
        let process = Command::new(program)
            .args(geteuid().is_root().then_some("--user=nobody"))
            .arg(database.write("pgbouncer.ini", &settings))
            .env("LD_LIBRARY_PATH", libraries)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        eventually(async || TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
        let url = database.url().replace(&format!(":{}/", database.port), &format!(":{port}/"));
        Self { _process: process, url, server_port: database.port }
    }

    /// It has so few sessions that each client meets several.
    pub(crate) async fn in_transaction_mode(database: &Postgres) -> Self {
        Self::start(database, "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n")
            .await
    }

    pub(crate) fn url_with_direct_port(&self) -> String {
        format!("{}?direct_port={}", self.url, self.server_port)
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer; run by cargo xtask interop"]
async fn replicas_work_through_pgbouncer_in_session_mode() {
    let database = Postgres::new().await;
    replicas_hear_each_other(&PgBouncer::start(&database, "").await.url).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer; run by cargo xtask interop"]
async fn replicas_work_through_pgbouncer_in_transaction_mode_and_leave_its_sessions_as_they_were() {
    let database = Postgres::new().await;
    let pooler = PgBouncer::in_transaction_mode(&database).await;
    let refusal = PostgresStore::connect(&pooler.url, "one").await.unwrap_err();
    assert!(format!("{refusal:?}").contains("direct_host"), "{refusal:?}");

    let url = pooler.url_with_direct_port();
    replicas_hear_each_other(&url).await;
    let fresh = async || {
        let namespace = TaskId::generate();
        let connect = async || PostgresStore::connect(&url, namespace.as_str()).await.unwrap();
        Subject::replicas(connect().await, connect().await)
    };
    contract::task_log(fresh).await;
    contract::records(fresh).await;
    let left = "--command=SELECT (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name IN \
        ('search_path', 'statement_timeout')) + (SELECT count(*) FROM pg_prepared_statements)";
    for _ in 0..3 {
        assert_eq!(database.run("psql", &[&pooler.url, "--tuples-only", left]).await.trim(), "0");
    }
}
