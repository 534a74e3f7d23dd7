use serde_json::json;
use weave_a2a::*;
use weave_tasks::*;

use crate::fixtures::*;

fn bulky(bytes: usize) -> Message {
    Message::user("x".repeat(bytes))
}

#[tokio::test(start_paused = true)]
async fn running_tasks_are_limited_for_each_owner_and_in_all() {
    let agent =
        Agent::with(MemoryStore::default(), Limits::default().max_running(3).max_running_per_owner(2));
    let (first, second) = (agent.start().await, agent.start().await);
    assert_eq!(kind(submit(&agent.alice, go()).await), ErrorKind::RateLimited);
    submit(&agent.bob, go()).await.unwrap();
    assert_eq!(kind(submit(&agent.bob, go()).await), ErrorKind::Unavailable);

    agent.alice.cancel_task(second.id()).await.unwrap();
    first.complete().await;
    submit(&agent.alice, go()).await.unwrap();
    submit(&agent.alice, go()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_owner_cannot_take_every_place_of_a_small_agent() {
    let agent = Agent::with(MemoryStore::default(), Limits::default().max_running(4));
    let _running = [agent.start().await, agent.start().await, agent.start().await];
    assert_eq!(kind(submit(&agent.alice, go()).await), ErrorKind::RateLimited);
    submit(&agent.bob, go()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_store_forgets_the_task_that_ended_first_with_its_key() {
    let agent = Agent::with(MemoryStore::new(2, u64::MAX), Limits::default());
    let (running, keyed) = (agent.start().await, agent.alice.with_idempotency_key("k"));
    submit(&keyed, go()).await.unwrap();
    let oldest = agent.job().await.complete().await;
    let kept = [running.id(), agent.start().await.complete().await, agent.start().await.complete().await];
    assert_eq!(kind(agent.alice.get_task(oldest.clone()).await), ErrorKind::TaskNotFound);
    for id in kept {
        assert_eq!(agent.get(&id).await.id, id);
    }
    assert_ne!(submit(&keyed, go()).await.unwrap().id, oldest);
}

#[tokio::test(start_paused = true)]
async fn one_owner_can_neither_fill_the_store_nor_push_out_anothers_tasks() {
    let agent = Agent::with(MemoryStore::new(4, 40_000), Limits::default());
    let bobs = submit(&agent.bob, go()).await.unwrap().id;
    let job = agent.job().await;
    job.end(Outcome::completed()).await;

    let mut alices = Vec::new();
    for _ in 0..8 {
        submit(&agent.alice, bulky(6000)).await.unwrap();
        let job = agent.job().await;
        let error = submit(&agent.alice, bulky(6000)).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.message()),
            (ErrorKind::Unavailable, "the task store is full; try again")
        );
        alices.push(job.end(Outcome::completed().with_artifact(Artifact::new("a", "x".repeat(9000)))).await);
    }
    assert_eq!(agent.get(&alices[7]).await.status.state, TaskState::Completed);
    assert_eq!(kind(agent.alice.get_task(alices[0].clone()).await), ErrorKind::TaskNotFound);
    assert_eq!(agent.bob.get_task(bobs).await.unwrap().status.state, TaskState::Completed);
    submit(&agent.bob, bulky(6000)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn short_entries_are_charged_what_it_costs_to_keep_them() {
    let agent = Agent::with(MemoryStore::new(4, 400_000), Limits::default());
    let job = agent.start().await;
    let mut saved = 0;
    while job.run.artifact(Artifact::new("a", "x"), saved > 0).await.is_ok() {
        saved += 1;
    }
    // Each is about 125 bytes long, so by length alone 800 would fit in the owner's quarter.
    assert!((400..500).contains(&saved), "{saved} were saved");
}

#[tokio::test(start_paused = true)]
async fn neither_messages_nor_output_take_a_task_past_its_size() {
    let agent = Agent::with(MemoryStore::default(), Limits::default().max_task_bytes(2000));
    assert_eq!(kind(submit(&agent.alice, bulky(2000)).await), ErrorKind::TooLarge);
    let (job, big) = (agent.start().await, Artifact::new("a", "x".repeat(2000)));
    assert_eq!(kind(submit(&agent.alice, bulky(2000).with_task(job.id())).await), ErrorKind::TooLarge);
    assert!(matches!(job.run.artifact(big.clone(), false).await, Err(RunError::TooLarge(2000))));
    let task = agent.get(&job.end(Outcome::completed().with_artifact(big)).await).await;
    assert_eq!((task.status.state, task.artifacts.len()), (TaskState::Failed, 0));
    assert_eq!(task.status.text(), "the task has outgrown its limit of 2000 bytes");

    // The last status is not counted, as when it comes alone.
    let done = TaskStatus::new(TaskState::Completed, Some(Message::agent("x".repeat(2000))));
    let outcome = Outcome::mirroring(done, Metadata::default()).with_artifact(Artifact::new("a", "fits"));
    let task = agent.get(&agent.start().await.end(outcome).await).await;
    assert_eq!((task.status.state, task.output()), (TaskState::Completed, "fits".into()));
}

#[tokio::test(start_paused = true)]
async fn output_too_deep_to_read_back_fails_the_task_and_leaves_it_readable() {
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let mut in_metadata = Artifact::new("a", "shallow");
    in_metadata.metadata.insert("deep".into(), deep.clone());
    let agent = Agent::new();
    for artifact in [Artifact::new("a", deep), in_metadata] {
        let id = agent.start().await.end(Outcome::completed().with_artifact(artifact)).await;
        assert_eq!(agent.get(&id).await.status.text(), "the task's output nests too deeply");
    }
}

#[tokio::test(start_paused = true)]
async fn accepted_tasks_go_on_past_the_quota_but_large_ones_stop_at_twice_it() {
    let agent = Agent::with(MemoryStore::default(), Limits::default().max_bytes_per_owner(Some(2 << 20)));
    let (large, small) = (agent.start().await, agent.start().await);
    let chunk = || large.run.artifact(Artifact::new("out", "x".repeat(3 << 19)), false);
    for _ in 0..2 {
        chunk().await.unwrap();
    }
    assert_eq!(kind(submit(&agent.alice, go()).await), ErrorKind::RateLimited);
    submit(&agent.alice, go().with_task(small.id())).await.unwrap();

    chunk().await.unwrap();
    assert!(matches!(chunk().await, Err(RunError::OverQuota(_))));
    assert_eq!(kind(submit(&agent.alice, go().with_task(small.id())).await), ErrorKind::RateLimited);
    small.chunk("fine", true).await;
    submit(&agent.bob, go()).await.unwrap();
}

#[tokio::test]
async fn one_owner_cannot_fill_the_records_in_memory() {
    let records = MemoryRecords::new(40_000);
    let put = async |key, owner| {
        records.swap(key, None, Some(records::Record::new(vec![0; 6000], None).owned_by(owner))).await
    };
    put("a", "alice").await.unwrap();
    assert!(matches!(put("b", "alice").await, Err(StoreError::Full)));
    put("b", "bob").await.unwrap();
}
