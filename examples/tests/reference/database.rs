//! The PostgreSQL store, whatever the number of replicas.

use std::{fs, time::Duration};

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
};
use weave::{
    a2a::{ErrorKind, Message, TaskId, Timestamp},
    tasks::{PostgresStore, Records, records::Record},
};
use weave_dev::contract::{self, Subject};

use crate::{
    fleet::{Fleet, eventually},
    load::{Followed, stored_tasks},
    postgres::Postgres,
    replicas::Replica,
};

/// Two connections to one empty namespace.
async fn fresh(database: &Postgres) -> Subject<PostgresStore> {
    let (url, namespace) = (database.url(), TaskId::generate());
    let connect = async || PostgresStore::connect(&url, namespace.as_str()).await.unwrap();
    Subject::replicas(connect().await, connect().await)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn postgres_keeps_the_contract_of_a_task_log() {
    let database = Postgres::new().await;
    contract::task_log(async || fresh(&database).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn postgres_keeps_the_contract_of_records() {
    let database = Postgres::new().await;
    contract::records(async || fresh(&database).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn checking_postgres_needs_no_schema_but_a_database() {
    let database = Postgres::with_login("scram-sha-256").await;
    PostgresStore::check(&database.url()).await.unwrap();
    let _store = PostgresStore::connect(&database.url(), "one").await.unwrap();
    PostgresStore::check(&database.url()).await.unwrap();
    let separator = if database.url().contains('?') { '&' } else { '?' };
    PostgresStore::check(&format!("{}{separator}dbname=absent", database.url())).await.unwrap_err();
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn two_agents_in_one_database_share_no_task_and_no_key() {
    let (mut fleet, database) = (Fleet::default(), Postgres::new().await);
    let one = Replica::start(&mut fleet, &database, "one", "one").await;
    let other = Replica::start(&mut fleet, &database, "other", "other").await;

    let greet = Message::user(json!({})).with_skill("greet");
    let mut first = Followed::send(&one.client, greet.clone()).await;
    assert_eq!(other.client.get_task(first.id()).await.unwrap_err().kind(), ErrorKind::TaskNotFound);
    assert_eq!(other.client.cancel_task(first.id()).await.unwrap_err().kind(), ErrorKind::TaskNotFound);
    assert_eq!(stored_tasks(&other.client).await, 0);
    assert_ne!(Followed::send(&other.client, greet).await.id(), first.id(), "the same key, at another agent");

    first.answer(&one.client, "Ada").await;
    assert_eq!(first.end().await.output(), "Hello, Ada");
    assert_eq!(stored_tasks(&one.client).await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn replicas_share_a_callers_quota_and_expired_records_leave_it() {
    let (mut fleet, database) = (Fleet::default(), Postgres::new().await);
    for (label, is_served) in [("a", true), ("b", false)] {
        let tasks = json!({"store": database.url(), "max_bytes_per_caller": 100_000});
        let settings = json!({"agent": {"data_dir": label}, "tasks": tasks});
        let process = fleet.serve_with("worker", settings).await.unwrap();
        let client = fleet.balanced("alice", "worker", &[&process]).await;
        let refusal = client.send_message(Message::user("x".repeat(60_000))).await.err();
        assert_eq!(refusal.map(|error| error.kind()), (!is_served).then_some(ErrorKind::RateLimited));
    }

    let store = PostgresStore::connect(&database.url(), "one").await.unwrap();
    let brief = Record::new("1", Some(Timestamp::now().after(Duration::from_secs(1)))).owned_by("alice");
    store.swap("brief", None, Some(brief)).await.unwrap();
    assert_ne!(store.record_bytes("alice").await.unwrap(), 0);
    eventually(async || store.get("brief").await.unwrap().is_none().then_some(())).await;
    // A store sweeps as it opens.
    let store = PostgresStore::connect(&database.url(), "one").await.unwrap();
    eventually(async || (store.record_bytes("alice").await.unwrap() == 0).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn a_database_of_a_newer_format_is_refused_untouched() {
    let (mut fleet, database) = (Fleet::default(), Postgres::new().await);
    let mut agent = Replica::start(&mut fleet, &database, "worker", "a").await;
    agent.client.send_message(Message::user("kept")).await.unwrap();
    agent.process.stop().await;
    database.run("psql", &["--command=UPDATE weave.weave_format SET version = version + 1"]).await;
    // Lines that start with a backslash hold a key that is new in each dump.
    let dump = async || {
        let dump = database.run("pg_dump", &[]).await;
        dump.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n")
    };

    let before = dump().await;
    let refusal =
        fleet.serve_with("worker", json!({"tasks": {"store": database.url()}})).await.err().unwrap();
    assert!(refusal.contains("newer") && !refusal.contains(&database.url()), "{refusal}");
    assert_eq!(dump().await, before);
}

const LATE_KEY: &str = "held-back";

/// Relays to `port`. A message with `LATE_KEY` in it waits until the handle that `held` gets for it is dropped.
///
/// The key picks the commit itself, whichever connection it takes and whatever is prepared or pinged before it.
async fn relay(port: u16, held: mpsc::UnboundedSender<oneshot::Sender<()>>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own_port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let held = held.clone();
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_server, mut to_server) =
                TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            tokio::spawn(async move {
                tokio::io::copy(&mut from_server, &mut to_client).await.ok();
                tokio::io::copy(&mut from_server, &mut tokio::io::sink()).await
            });
            tokio::spawn(async move {
                let mut bytes = vec![0; 1 << 16];
                while let Ok(length @ 1..) = from_client.read(&mut bytes).await {
                    if String::from_utf8_lossy(&bytes[..length]).contains(LATE_KEY) {
                        let (handle, released) = oneshot::channel();
                        held.send(handle).ok();
                        released.await.ok();
                    }
                    to_server.write_all(&bytes[..length]).await.ok();
                }
            });
        }
    });
    own_port
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn a_commit_that_was_given_up_cannot_land_after_a_later_one() {
    let (database, (hold, mut held)) = (Postgres::new().await, mpsc::unbounded_channel());
    let relayed = format!(":{}/", relay(database.port, hold).await);
    let url = database.url().replace(&format!(":{}/", database.port), &relayed);
    let store = PostgresStore::connect(&url, "one").await.unwrap();
    let put = async |key| store.swap(key, None, Some(Record::new("1", None))).await;

    let error = put(LATE_KEY).await.unwrap_err();
    let late = held.try_recv().unwrap_or_else(|_| panic!("the commit was never sent: {error:?}"));
    put("barrier").await.unwrap();
    drop((late, held));
    eventually(async || fs::read_to_string(database.log()).unwrap().contains("was given up").then_some(()))
        .await;
    assert_eq!(store.get(LATE_KEY).await.unwrap(), None);
}
