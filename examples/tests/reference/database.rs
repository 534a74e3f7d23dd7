//! The PostgreSQL store, whatever the number of replicas.

use serde_json::json;
use weave::{
    a2a::{ErrorKind, Message, TaskId},
    tasks::PostgresStore,
};
use weave_dev::contract::{self, Subject};

use crate::{
    fleet::Fleet,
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
    let database = Postgres::new().await;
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
