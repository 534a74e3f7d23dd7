//! Reaching PostgreSQL: TLS, several hosts, and a database that is replicated.

use futures::StreamExt;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio::net::TcpListener;
use weave::{
    a2a::{Message, TaskState},
    tasks::{PostgresStore, Records, TaskLog, records::Record},
};

use crate::{
    fleet::{Fleet, eventually, id, in_time},
    load::Followed,
    postgres::Postgres,
    process::Process,
};

/// Linux takes this for our own machine, and it is no loopback address. So it stands in for a remote server.
const REMOTE: &str = "0.0.0.0";

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    // OpenSSL takes a certificate whose subject is also its issuer's for a self-signed one.
    params.distinguished_name.push(DnType::CommonName, format!("{name} CA"));
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key.
fn issue(issuer: &CertifiedIssuer<'_, KeyPair>, name: &str) -> [String; 2] {
    let (mut params, key) =
        (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    [params.signed_by(&key, issuer).unwrap().pem(), key.serialize_pem()]
}

impl Postgres {
    async fn serve_tls(&mut self, [certificate, key]: [String; 2], more: &str) {
        self.write("data/server.crt", &certificate);
        self.write("data/server.key", &key);
        self.restart_with(&format!("ssl = on\n{more}")).await;
    }

    fn url_with(&self, hosts: &str, query: &str) -> String {
        format!("postgres://weave:{}@{hosts}/postgres?{query}", self.password)
    }

    fn url_at(&self, host: &str, query: &str) -> String {
        self.url_with(&format!("{host}:{}", self.port), query)
    }
}

/// A task at one replica is canceled at the other, which only the listening connection can tell the first.
pub(crate) async fn replicas_hear_each_other(url: &str) {
    let (mut fleet, mut replicas) = (Fleet::default(), Vec::new());
    for label in ["a", "b"] {
        let settings = json!({"agent": {"data_dir": label}, "tasks": {"store": url}});
        let process = fleet.serve_with("worker", settings).await.unwrap();
        replicas.push((fleet.balanced("alice", "worker", &[&process]).await, process));
    }
    let mut chat = Followed::send(&replicas[0].0, Message::user("one").with_skill("chat")).await;
    chat.until(|task| task.status.text() == "history: 1").await;
    replicas[1].0.cancel_task(chat.id()).await.unwrap();
    assert_eq!(chat.end().await.status.state, TaskState::Canceled);
}

/// Whether an agent starts on that store, with those environment variables.
async fn starts(url: &str, variables: &[(&str, &str)]) -> Result<(), String> {
    let mut fleet = Fleet::default();
    let config = fleet.configure("worker", id("worker"), json!({"tasks": {"store": url}})).await;
    Process::start_with(&config, variables).await.map(drop)
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn a_remote_postgres_is_verified_unless_sslmode_says_otherwise() {
    let mut database = Postgres::new().await;
    let plain = database.url_at(REMOTE, "");
    let refusal = starts(&plain, &[]).await.unwrap_err();
    assert!(refusal.contains("sslrootcert") && !refusal.contains(&database.password), "{refusal}");
    starts(&database.url(), &[("PGHOSTADDR", REMOTE)]).await.unwrap_err();
    starts(&database.url_at("localhost", &format!("host={REMOTE}")), &[]).await.unwrap_err();
    starts(&database.url_with("", &format!("port={}", database.port)), &[("PGHOST", REMOTE)])
        .await
        .unwrap_err();
    starts(&database.url(), &[("PGSSLMODE", "verify_full")]).await.unwrap_err();
    starts(&database.url(), &[("PGSSLMODE", "require")]).await.unwrap_err();
    starts(&plain, &[("PGSSLMODE", "disable")]).await.unwrap();
    starts(&database.url_at(REMOTE, "sslmode=disable"), &[("PGSSLMODE", "require")]).await.unwrap();
    starts(&database.url_at("localhost", ""), &[]).await.unwrap();

    let ours = authority("ours");
    database.serve_tls(issue(&ours, "db.test"), "").await;
    let root = database.write("root.pem", &ours.pem());
    let named = |host| database.url_at(host, &format!("hostaddr={REMOTE}"));
    starts(&named("db.test"), &[]).await.unwrap_err();
    for variable in ["SSL_CERT_FILE", "PGSSLROOTCERT"] {
        starts(&named("db.test"), &[(variable, &root)]).await.unwrap();
        starts(&named("other.test"), &[(variable, &root)]).await.unwrap_err();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn postgres_is_trusted_on_the_word_of_the_named_ca_alone_as_in_libpq() {
    let (mut database, ours, stranger) = (Postgres::new().await, authority("db.test"), authority("stranger"));
    let root = database.write("root.pem", &ours.pem());
    // The stranger is one of the system's own roots.
    let system = database.write("system.pem", &stranger.pem());
    for (certificate, verdicts) in [
        (issue(&stranger, "db.test"), [false; 3]),
        (issue(&ours, "other.test"), [true, true, false]),
        ([ours.pem(), ours.key().serialize_pem()], [true; 3]),
        (issue(&ours, "db.test"), [true; 3]),
    ] {
        database.serve_tls(certificate, "").await;
        for (mode, verdict) in ["require", "verify-ca", "verify-full"].into_iter().zip(verdicts) {
            let query = format!("sslmode={mode}&sslrootcert={root}");
            let url = database.url_at("db.test", &format!("hostaddr=127.0.0.1&{query}"));
            assert_eq!(database.libpq_takes(&url).await, verdict, "libpq, {mode}");
            let url = if mode == "verify-full" { url } else { database.url_at("127.0.0.1", &query) };
            let started = starts(&url, &[("SSL_CERT_FILE", &system)]).await;
            assert_eq!(started.is_ok(), verdict, "{mode}: {started:?}");
        }
    }
    starts(&database.url_at("127.0.0.1", "sslmode=require"), &[]).await.unwrap();
    starts(&database.url_at("127.0.0.1", "sslmode=require&sslrootcert=absent.pem"), &[]).await.unwrap_err();
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn replicas_work_over_tls_with_a_client_certificate() {
    let (mut database, ours) = (Postgres::new().await, authority("ours"));
    // As an editor and `cat` may leave it: a byte order mark, CRLF, and no newline between the two.
    let joined = format!("\u{feff}{}{}", authority("earlier").pem().trim(), ours.pem()).replace('\n', "\r\n");
    let root = database.write("roots.pem", &joined);
    database.write("data/clients.pem", &ours.pem());
    database.write("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 cert\n");
    database.serve_tls(issue(&ours, "127.0.0.1"), "ssl_ca_file = 'clients.pem'").await;
    let [certificate, key] = issue(&ours, "weave");
    let [certificate, key] = [database.write("client.pem", &certificate), database.write("client.key", &key)];
    let query = format!("sslmode=verify-full&sslrootcert={root}&sslcert={certificate}&sslkey={key}");
    replicas_hear_each_other(&database.url_at("127.0.0.1", &query)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn of_several_postgres_hosts_the_primary_is_used_also_after_a_failover() {
    let mut primary = Postgres::new().await;
    let standby = primary.standby().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hosts =
        format!("{},127.0.0.1:{},localhost:{}", silent.local_addr().unwrap(), standby.port, primary.port);
    let url = primary.url_with(&hosts, "target_session_attrs=read-write");
    let store = PostgresStore::connect(&url, "one").await.unwrap();
    let lists = format!("host=127.0.0.1,127.0.0.1&port={},{}", standby.port, primary.port);
    PostgresStore::check(&primary.url_with("", &lists)).await.unwrap();
    let mut changes = store.changes();
    in_time(changes.next()).await;
    store.swap("before", None, Some(Record::new("1", None))).await.unwrap();
    let written = primary.sql("SELECT pg_current_wal_lsn()").await;
    let caught_up = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
    eventually(async || (standby.sql(&caught_up).await == "t").then_some(())).await;

    primary.crash();
    standby.sql("SELECT pg_promote()").await;
    eventually(async || store.swap("after", None, Some(Record::new("2", None))).await.ok()).await;
    assert_eq!(eventually(async || store.get("before").await.ok()).await.unwrap(), "1");
    // It tells of a gap once it listens again.
    in_time(changes.next()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn postgres_works_under_a_publication_of_all_tables() {
    let database = Postgres::new().await;
    database.sql("CREATE PUBLICATION everything FOR ALL TABLES").await;
    replicas_hear_each_other(&database.url()).await;
    let without_identity =
        "SELECT count(*) FROM pg_class WHERE relnamespace = 'weave'::regnamespace AND relkind = 'r'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)";
    assert_eq!(database.sql(without_identity).await, "0");
}
