//! Votes on one request, in the stores that outlive a process.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use serde_json::{Value, json};
use weave::{
    a2a::{Call, Handler, Message, Request, Response, async_trait},
    tasks::{
        ApprovalStatus, Caller, Engine, Executor, Limits, Origin, Outcome, PostgresStore, ResumeDecision,
        Run, SqliteStore, Tally, TaskLog,
    },
};

use crate::{fleet::eventually, postgres::Postgres};

const QUORUM: usize = 20;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Asks for one approval, and waits for it.
struct Asking;

impl Caller for Asking {
    fn owner(&self) -> &str {
        "alice"
    }

    fn is_durable(&self) -> bool {
        true
    }
}

#[async_trait]
impl Executor for Asking {
    type Caller = Self;

    async fn execute(&self, _: Self, run: Run) -> Outcome {
        let id = run.request_approval(json!("pay"), DAY, |id| Message::agent(id)).await.unwrap();
        run.await_approval(&id, DAY).await.unwrap();
        Outcome::completed()
    }

    async fn readmit(&self, _: &str, _: &Origin) -> ResumeDecision<Self> {
        ResumeDecision::Admitted(Self)
    }
}

fn engine(store: impl TaskLog) -> Engine<Asking> {
    Engine::new(Asking, Arc::new(store), Limits::default())
}

/// Votes with `number`. The last vote decides with all the numbers.
async fn vote(engine: &Engine<Asking>, id: &str, number: usize) -> Result<Option<()>, weave::a2a::Error> {
    let request = engine.approval(id).await?.unwrap();
    let count = move |earlier: &[Arc<Value>]| {
        let all = Vec::from_iter(earlier.iter().map(|vote| Value::clone(vote)).chain([json!(number)]));
        Ok((
            Some(if all.len() < QUORUM { Tally::Open(json!(number)) } else { Tally::Approved(json!(all)) }),
            (),
        ))
    };
    engine.vote(&request, count).await
}

/// Leaves a request with one vote, and stops the engine. Gives the request's ID.
async fn begin(engine: Engine<Asking>) -> String {
    let send = Request::SendMessage(Message::user("pay").into());
    let Response::Reply(reply) = engine.handle(Call::new(Asking), send).await.unwrap() else { panic!() };
    let id = reply.into_task().unwrap().status.text();
    vote(&engine, &id, 0).await.unwrap().unwrap();
    engine.drain(Duration::from_secs(30)).await;
    id
}

/// Gives all the other votes at once, spread over `engines`.
async fn finish(engines: &[Engine<Asking>], id: &str) {
    let votes = (1..QUORUM).map(|number| vote(&engines[number % engines.len()], id, number));
    assert!(try_join_all(votes).await.unwrap().iter().all(Option::is_some));
    let ended = async || engines[0].approval(id).await.unwrap().filter(|it| it.task.state().is_terminal());
    let request = eventually(ended).await;
    let ApprovalStatus::Decided(numbers) = request.status else { panic!() };
    let mut numbers: Vec<usize> = serde_json::from_value(numbers).unwrap();
    numbers.sort_unstable();
    assert_eq!((numbers, &*request.request), (Vec::from_iter(0..QUORUM), &json!("pay")));
    assert_eq!(vote(&engines[0], id, QUORUM).await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_keeps_a_vote_over_a_restart_and_loses_none_in_a_race() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tasks.db");
    let id = begin(engine(SqliteStore::open(&path).await.unwrap())).await;
    let reopened = eventually(async || SqliteStore::open(&path).await.ok()).await;
    finish(&[engine(reopened)], &id).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn postgres_keeps_a_vote_over_a_restart_and_replicas_lose_none_in_a_race() {
    let database = Postgres::new().await;
    let replica = async || engine(PostgresStore::connect(&database.url(), "worker").await.unwrap());
    let id = begin(replica().await).await;
    finish(&[replica().await, replica().await, replica().await], &id).await;
}
