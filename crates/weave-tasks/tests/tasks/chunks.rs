//! On a persistent store, chunks that come fast share a commit.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use futures::FutureExt;
use weave_a2a::*;
use weave_tasks::*;

use crate::fixtures::*;

async fn persistent(limits: Limits) -> (Agent, Job) {
    let agent = Agent::with(MemoryStore::default(), limits);
    agent.log.persistent.store(true, SeqCst);
    let job = agent.start().await;
    (agent, job)
}

/// Saves one chunk, and gives how many the executor then sends before it has to wait.
async fn queue_some(job: &Job) -> usize {
    job.chunk("a", false).await;
    let send = || job.run.artifact(Artifact::new("out", "b"), false).now_or_never().map(Result::unwrap);
    std::iter::from_fn(send).take(3).count()
}

#[tokio::test(start_paused = true)]
async fn fast_chunks_share_writes_and_keep_their_order_among_other_output() {
    let (agent, job) = persistent(Limits::default()).await;
    let events = agent.alice.subscribe_after(job.id(), 2).await.unwrap();
    let mut sent = Vec::new();
    for number in 0..3000 {
        job.chunk(&number.to_string(), false).await;
        sent.push(number.to_string());
        if number % 1000 == 500 {
            job.run.report(Message::agent("half")).await.unwrap();
            sent.push("WORKING".into());
        }
    }
    job.complete().await;
    sent.push("COMPLETED".into());
    assert_eq!(told(events).await, Vec::from_iter((3..).zip(sent).map(|(at, gist)| format!("{at} {gist}"))));
    assert!(agent.log.writes.lock().len() < 600);
}

#[tokio::test(start_paused = true)]
async fn a_queued_chunk_is_heard_only_once_it_is_saved_and_needs_no_later_write() {
    let (agent, job) = persistent(Limits::default()).await;
    let queued = queue_some(&job).await;
    let held = agent.log.gate.write().await;
    let mut events = agent.alice.subscribe_after(job.id(), 3).await.unwrap();
    assert!(queued > 0 && is_silent(&mut events).await);
    drop(held);
    settle().await;
    assert_eq!(agent.get(&job.id()).await.artifacts[0].text(), format!("a{}", "b".repeat(queued)));
}

#[tokio::test(start_paused = true)]
async fn queued_chunks_are_saved_once_through_an_outage_and_lost_answers() {
    let (agent, job) = persistent(Limits::default()).await;
    let queued = queue_some(&job).await;
    agent.log.landing_late.store(true, SeqCst);
    agent.log.losing_answers.store(true, SeqCst);
    let id = job.complete().await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let task = agent.get(&id).await;
    assert_eq!(task.status.state, TaskState::Completed);
    assert_eq!(task.artifacts[0].text(), format!("a{}", "b".repeat(queued)));
}

#[tokio::test(start_paused = true)]
async fn a_task_never_completes_without_a_chunk_that_it_was_told_is_sent() {
    let (agent, job) = persistent(Limits::default()).await;
    queue_some(&job).await;
    agent.log.full.store(true, SeqCst);
    let task = agent.get(&job.complete().await).await;
    assert_eq!((task.status.state, task.artifacts[0].text()), (TaskState::Failed, "a".into()));
}

#[tokio::test(start_paused = true)]
async fn the_chunk_that_does_not_fit_is_the_one_that_is_refused() {
    let (agent, job) = persistent(Limits::default().max_task_bytes(3 << 20)).await;
    let (text, mut sent) = ("x".repeat(4096), 0);
    let refusal = loop {
        match job.run.artifact(Artifact::new("out", &*text), false).await {
            Ok(()) => sent += 1,
            Err(refusal) => break refusal,
        }
    };
    assert!(matches!(refusal, RunError::TooLarge(_)), "{refusal}");
    assert_eq!(agent.get(&job.id()).await.artifacts[0].parts.len(), sent);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_stopped_keeps_the_chunks_that_it_was_told_are_sent() {
    let (agent, job) = persistent(Limits::default()).await;
    let queued = queue_some(&job).await;
    let held = agent.log.gate.write().await;
    tokio::task::yield_now().await;
    // It waits behind the write that is under way.
    job.run.artifact(Artifact::new("out", "c"), false).now_or_never().unwrap().unwrap();
    tokio::join!(agent.engine.drain(Duration::ZERO), async {
        settle().await;
        drop(held);
    });
    let task = agent.get(&job.id()).await;
    assert_eq!(task.status.state, TaskState::Failed);
    assert_eq!(task.artifacts[0].text(), format!("a{}c", "b".repeat(queued)));
}
