//! Replicas of one agent on PostgreSQL.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use rustix::process::Signal;
use serde_json::json;
use weave::a2a::{Client, ErrorKind, Message, SendMessage, Task, TaskState, Timestamp};

use crate::{
    fleet::{Fleet, in_time},
    load::{Followed, INTERRUPTED, count, counted, relayed_count, stored_tasks, under_load},
    postgres::Postgres,
    process::Process,
};

const TAKEOVER: Duration = Duration::from_secs(15);
/// Longer than the default lease, so that every replica's has lapsed when the database is back.
const OUTAGE: Duration = Duration::from_secs(11);

/// One process of an agent, with a client that calls no other.
pub(crate) struct Replica {
    pub(crate) process: Process,
    pub(crate) client: Client,
}

impl Replica {
    pub(crate) async fn start(fleet: &mut Fleet, database: &Postgres, name: &str, label: &str) -> Self {
        Self::start_at(fleet, &database.url(), name, label).await
    }

    async fn start_at(fleet: &mut Fleet, url: &str, name: &str, label: &str) -> Self {
        let settings = json!({"agent": {"data_dir": label}, "tasks": {"store": url}});
        let process = fleet.serve_with(name, settings).await.unwrap();
        Self { client: fleet.balanced("alice", name, &[&process]).await, process }
    }

    /// Starts a count and a durable relay here, and follows both at `other`.
    async fn start_work(&self, other: &Self) -> [Followed; 2] {
        let (counting, relay) = (count(100_000, 50), relayed_count(20, 100));
        let mut started = [self.start_for(other, counting).await, self.start_for(other, relay).await];
        started[0].until(|task| !task.artifacts.is_empty()).await;
        started
    }

    /// The repeat at `other` has the same idempotency key, so it streams the task that runs here.
    async fn start_for(&self, other: &Self, message: Message) -> Followed {
        let here = Followed::send(&self.client, message.clone()).await;
        let there = Followed::send(&other.client, message).await;
        assert_eq!(here.id(), there.id());
        there
    }
}

/// Waits until another replica has ended the tasks of [`Replica::start_work`].
async fn taken_over([counting, relay]: &mut [Followed; 2]) {
    let silent_since = Instant::now();
    assert_eq!(counting.end().await.status.text(), INTERRUPTED);
    assert_eq!(relay.end().await.output(), counted(20));
    assert!(silent_since.elapsed() < TAKEOVER, "the tasks moved after {:?}", silent_since.elapsed());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn three_replicas_under_load_survive_a_rolling_restart_a_kill_a_stall_and_a_database_restart() {
    let (mut fleet, mut database) = (Fleet::default(), Postgres::new().await);
    let back = fleet.serve("back").await;
    let mut a = Replica::start(&mut fleet, &database, "worker", "a").await;
    let mut b = Replica::start(&mut fleet, &database, "worker", "b").await;
    let mut c = Replica::start(&mut fleet, &database, "worker", "c").await;
    let client = fleet.balanced("alice", "worker", &[&a.process, &b.process, &c.process]).await;

    let (mut rolled, mut outage, mut singled_out) = (Timestamp::now(), Timestamp::now(), Vec::new());
    let tasks = under_load(&client, 0x5eed, async {
        let mut handed_over = a.start_for(&c, relayed_count(40, 100)).await;
        for replica in [&mut a, &mut b, &mut c] {
            let mut drained = Followed::send(&replica.client, count(20, 50)).await;
            replica.process.stop().await;
            assert_eq!(drained.end().await.output(), counted(20));
            replica.process.restart().await;
        }
        assert_eq!(handed_over.end().await.output(), counted(40));
        rolled = Timestamp::now();

        let mut orphans = b.start_work(&a).await;
        b.process.kill().await;
        taken_over(&mut orphans).await;
        b.process.restart().await;

        let mut stalled = c.start_work(&a).await;
        c.process.signal(Signal::STOP);
        taken_over(&mut stalled).await;
        c.process.signal(Signal::CONT);
        // By the end of this, the count that it was running has had many turns to write.
        assert_eq!(Followed::send(&c.client, count(20, 50)).await.end().await.output(), counted(20));

        let mut patient = a.start_for(&b, count(40, 50)).await;
        database.crash();
        outage = Timestamp::now();
        tokio::join!(tokio::time::sleep(OUTAGE), async {
            let refusal = in_time(b.client.send_message(Message::user("refused"))).await.unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Unavailable, "{refusal:?}");
        });
        database.start().await;
        assert_eq!(patient.end().await.output(), counted(40), "a live replica keeps its task");
        for replica in [&a, &b, &c] {
            assert_eq!(Followed::send(&replica.client, Message::user("up")).await.end().await.output(), "up");
        }
        singled_out.extend([handed_over, patient].into_iter().chain(orphans).chain(stalled));
    })
    .await;

    for task in &singled_out {
        task.check_against_store(&c.client).await;
    }
    let relays = tasks.iter().chain(&singled_out).filter(|task| task.skill == "relay").count();
    let children = stored_tasks(&fleet.balanced("worker", "back", &[&back]).await).await;
    assert_eq!(children, relays, "each relay has one child");

    let mut failed =
        tasks.iter().map(|followed| &followed.task.status).filter(|end| end.state == TaskState::Failed);
    assert!(failed.all(|end| end.timestamp > Some(rolled)), "a rolling restart failed a task");
    assert!(tasks.iter().any(|task| task.spans(outage)), "no task of the load was under way in the outage");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn turns_go_to_any_replica_and_a_subscriber_on_another_hears_them() {
    let (mut fleet, database) = (Fleet::default(), Postgres::new().await);
    let a = Replica::start(&mut fleet, &database, "worker", "a").await;
    let b = Replica::start(&mut fleet, &database, "worker", "b").await;

    let mut chat = Followed::send(&a.client, Message::user("one").with_skill("chat")).await;
    chat.until(|task| task.status.text() == "history: 1").await;
    let heard_at_b = b.client.subscribe(chat.id()).await.unwrap();
    for (replica, reply) in [(&b, "history: 2"), (&a, "history: 3")] {
        let more = SendMessage::from(Message::user("more").with_task(chat.id()));
        replica.client.send_message(more.returning_immediately()).await.unwrap();
        chat.until(|task| task.status.text() == reply).await;
    }
    b.client.cancel_task(chat.id()).await.unwrap();
    assert_eq!(chat.end().await.status.state, TaskState::Canceled);

    let mut task = Task::default();
    let heard = heard_at_b.map(|event| {
        task.apply(event?.update);
        Ok::<_, weave::a2a::Error>(task.status.text())
    });
    let heard: Vec<_> = in_time(heard.try_collect()).await.unwrap();
    assert_eq!(heard, ["history: 1", "history: 2", "history: 3", ""]);
    chat.check_against_store(&b.client).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn three_replicas_under_load_lose_nothing_in_a_failover_to_a_synchronous_standby() {
    let (mut fleet, mut primary) = (Fleet::default(), Postgres::new().await);
    let standby = primary.synchronous_standby().await;
    let (back, url) = (fleet.serve("back").await, primary.url_with_standby(&standby));
    let a = Replica::start_at(&mut fleet, &url, "worker", "a").await;
    let b = Replica::start_at(&mut fleet, &url, "worker", "b").await;
    let c = Replica::start_at(&mut fleet, &url, "worker", "c").await;
    let client = fleet.balanced("alice", "worker", &[&a.process, &b.process, &c.process]).await;

    let mut failover = Timestamp::now();
    let tasks = under_load(&client, 0xfa11, async {
        let mut across = a.start_for(&b, count(100, 50)).await;
        across.until(|task| task.artifacts.first().is_some_and(|counted| counted.parts.len() >= 40)).await;
        primary.crash();
        failover = Timestamp::now();
        standby.sql("SELECT pg_promote()").await;
        assert_eq!(across.end().await.output(), counted(100));
        across.check_against_store(&c.client).await;
    })
    .await;

    assert!(
        tasks.iter().any(|task| task.spans(failover)),
        "no task of the load was under way in the failover"
    );
    assert!(tasks.iter().all(|followed| followed.task.status.state != TaskState::Failed));
    let children = stored_tasks(&fleet.balanced("worker", "back", &[&back]).await).await;
    assert_eq!(
        children,
        tasks.iter().filter(|task| task.skill == "relay").count(),
        "each relay has one child"
    );
}
