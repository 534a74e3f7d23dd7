//! Replicas on PostgreSQL wait for each other only on the same task or record.

use futures::{StreamExt, future::join_all};
use weave::{
    a2a::{Message, TaskState},
    tasks::{
        PostgresStore, Records, TaskLog,
        log::{Change, Written},
        records::Record,
    },
};

use crate::{
    fleet::{Fleet, eventually, in_time},
    load::{Followed, stored_tasks},
    postgres::Postgres,
    replicas::Replica,
};

const SPLIT_TALLIES: &str = "SELECT count(*) FROM (SELECT FROM weave.tallies GROUP BY owner, scale, state, period HAVING min(tasks) < 0) AS split";

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn a_commit_that_is_stuck_holds_up_no_other_task_of_its_owner() {
    let (mut fleet, database) = (Fleet::default(), Postgres::new().await);
    let a = Replica::start(&mut fleet, &database, "worker", "a").await;
    let b = Replica::start(&mut fleet, &database, "worker", "b").await;
    let chat = async || {
        let mut chat = Followed::send(&a.client, Message::user("one").with_skill("chat")).await;
        chat.until(|task| task.status.text() == "history: 1").await;
        chat
    };
    let (stuck, mut free) = (chat().await, chat().await);

    // As a third replica does whose commit waits for the disk: it has one task, and all of the owner's counts.
    let locks = format!(
        "SELECT FROM weave.tasks WHERE id = '{}' FOR UPDATE; SELECT FROM weave.tallies FOR UPDATE",
        stuck.id()
    );
    let holder = database.holding(&locks).await;
    let waiting = async || database.sql("SELECT count(*) FROM pg_locks WHERE NOT granted").await;
    let others = async {
        eventually(async || (waiting().await == "1").then_some(())).await;
        b.client.cancel_task(free.id()).await.unwrap();
        assert_eq!(b.client.send_message(Message::user("new")).await.unwrap().output(), "new");
        assert_eq!(stored_tasks(&b.client).await, 3);
        drop(holder);
    };
    let cancel = eventually(async || a.client.cancel_task(stuck.id()).await.ok());
    assert_eq!(tokio::join!(cancel, others).0.status.state, TaskState::Canceled);
    assert_eq!(free.end().await.status.state, TaskState::Canceled);

    // A store sweeps as it opens, which joins the parts of a count.
    let _store = PostgresStore::connect(&database.url(), "other").await.unwrap();
    eventually(async || (database.sql(SPLIT_TALLIES).await == "0").then_some(())).await;
    assert_eq!(stored_tasks(&a.client).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn commits_that_cross_neither_deadlock_nor_lose_a_write() {
    const KEYS: usize = 12;
    const ROUNDS: usize = 10;
    let database = Postgres::new().await;
    let stores =
        join_all((0..3).map(async |_| PostgresStore::connect(&database.url(), "one").await.unwrap())).await;
    let add_one = async |store: &PostgresStore, key: usize| loop {
        let old = store.get(&key.to_string()).await.unwrap();
        let new = Record::new([old.as_deref().unwrap_or_default(), b"x"].concat(), None).owned_by("alice");
        if store.swap(&key.to_string(), old, Some(new)).await.unwrap() == Written::Saved {
            break;
        }
    };
    join_all(stores.iter().zip(1..).map(async |(store, seed)| {
        let (mut random, mut keys) = (fastrand::Rng::with_seed(seed), Vec::from_iter(0..KEYS));
        for _ in 0..ROUNDS {
            random.shuffle(&mut keys);
            join_all(keys.iter().map(|&key| add_one(store, key))).await;
        }
    }))
    .await;
    let values = stores[0].scan("", "", 100).await.unwrap();
    assert_eq!(Vec::from_iter(values.iter().map(|(_, value)| value.len())), [3 * ROUNDS; KEYS]);
    let stored = database.sql("SELECT sum(bytes) FROM weave.records").await;
    assert_eq!(stores[1].record_bytes("alice").await.unwrap().to_string(), stored);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn a_write_is_announced_though_its_replica_died_before_it_could() {
    let database = Postgres::new().await;
    let store = PostgresStore::connect(&database.url(), "one").await.unwrap();
    let mut changes = store.changes();
    assert!(matches!(in_time(changes.next()).await, Some(Change::Missed)));
    database
        .sql("INSERT INTO weave.notices (agent, payloads) VALUES (1, ARRAY[repeat('0', 32) || 'left'])")
        .await;
    assert!(matches!(in_time(changes.next()).await, Some(Change::Task(task)) if task.as_str() == "left"));
}
