//! Nobody hears of what is not saved.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use tokio::time::timeout;
use weave_a2a::*;
use weave_tasks::*;

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn a_task_is_neither_acknowledged_nor_run_before_it_is_saved() {
    let agent = Agent::new();
    let held = agent.log.gate.write().await;
    let mut sending = Box::pin(submit(&agent.alice, go()));
    timeout(Duration::from_secs(10), &mut sending).await.unwrap_err();
    assert!(agent.has_no_new_job().await);
    drop(held);
    assert_eq!(sending.await.unwrap().id, agent.job().await.id());
}

#[tokio::test(start_paused = true)]
async fn an_event_is_heard_only_once_it_is_saved() {
    let agent = Agent::new();
    let job = agent.start().await;
    let mut events = agent.alice.subscribe_after(job.id(), 2).await.unwrap();
    let held = agent.log.gate.write().await;
    let id = job.end(Outcome::completed().with_artifact(Artifact::new("a", "result"))).await;
    assert!(is_silent(&mut events).await);
    assert_eq!(agent.get(&id).await.status.state, TaskState::Working);
    drop(held);
    assert_eq!(told(events).await, ["3 result", "4 COMPLETED"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_never_heard_and_leaves_no_gap() {
    let agent = Agent::new();
    let job = agent.start().await;
    let mut events = agent.alice.subscribe_after(job.id(), 2).await.unwrap();
    agent.log.failing.store(true, SeqCst);
    let outage = async {
        assert_eq!(kind(agent.alice.cancel_task(job.id()).await), ErrorKind::Unavailable);
        assert!(is_silent(&mut events).await);
        agent.log.failing.store(false, SeqCst);
    };
    tokio::join!(job.chunk("kept", true), outage);
    job.complete().await;
    assert_eq!(told(events).await, ["3 kept", "4 COMPLETED"]);
}

#[tokio::test(start_paused = true)]
async fn a_send_that_cannot_be_saved_takes_neither_its_key_nor_a_slot() {
    let agent = Agent::with(MemoryStore::default(), Limits::default().max_running(1));
    let client = agent.alice.with_idempotency_key("k");
    agent.log.failing.store(true, SeqCst);
    let error = submit(&client, go()).await.unwrap_err();
    assert_eq!(error.message(), "the task store is unavailable; try again");
    agent.log.failing.store(false, SeqCst);
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert!(agent.has_no_new_job().await);
    assert_eq!(submit(&client, Message::user("other")).await.unwrap().id, agent.job().await.id());
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ends_during_an_outage_is_saved_after_it() {
    let agent = Agent::new();
    let job = agent.start().await;
    let mut events = agent.alice.subscribe_after(job.id(), 2).await.unwrap();
    agent.log.failing.store(true, SeqCst);
    job.complete().await;
    assert!(is_silent(&mut events).await);
    agent.log.failing.store(false, SeqCst);
    assert_eq!(told(events).await, ["3 COMPLETED"]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_hold_up_a_drain() {
    let agent = Agent::new();
    let job = agent.start().await;
    agent.log.failing.store(true, SeqCst);
    job.complete().await;
    timeout(Duration::from_secs(10), agent.engine.drain(Duration::from_secs(1))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn debug_of_a_write_hides_its_entries() {
    let agent = Agent::new();
    submit(&agent.alice, Message::user("hush")).await.unwrap();
    let shown = format!("{:?}", agent.log.writes.lock());
    assert!(shown.contains("alice") && !shown.contains("hush"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_answer_is_lost_counts_exactly_once() {
    let agent = Agent::new();
    let client = agent.alice.with_idempotency_key("k");
    agent.log.losing_answers.store(true, SeqCst);
    assert_eq!(kind(submit(&client, go()).await), ErrorKind::Unavailable);
    assert!(agent.engine.health().is_err());

    let job = agent.job().await;
    assert_eq!(submit(&client, go()).await.unwrap().id, job.id());
    let events = agent.alice.subscribe_after(job.id(), 2).await.unwrap();
    job.chunk("once", true).await;
    job.complete().await;
    assert_eq!(told(events).await, ["3 once", "4 COMPLETED"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_lands_after_it_was_given_up_still_ends_the_run_and_its_streams() {
    let agent = Agent::new();
    let mut job = agent.start().await;
    let events = tokio::spawn(told(agent.alice.subscribe_after(job.id(), 2).await.unwrap()));
    agent.log.landing_late.store(true, SeqCst);
    assert_eq!(kind(agent.alice.cancel_task(job.id()).await), ErrorKind::Unavailable);
    assert_eq!(events.await.unwrap(), ["3 CANCELED"]);
    soon(job.outcome.closed()).await;
}

#[tokio::test(start_paused = true)]
async fn an_artifact_that_a2a_forbids_is_not_saved() {
    let agent = Agent::new();
    let job = agent.start().await;
    let mut hollow = Artifact::new("a", "x");
    hollow.parts.clear();
    for artifact in [hollow, Artifact::new("", "x")] {
        assert!(matches!(job.run.artifact(artifact, true).await, Err(RunError::EmptyArtifact)));
    }
    assert_eq!(agent.get(&job.id()).await.artifacts, []);
}
