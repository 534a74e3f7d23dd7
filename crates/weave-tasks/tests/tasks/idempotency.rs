use futures::future::try_join_all;
use weave_a2a::*;

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn a_repeat_gives_the_same_task_before_and_after_it_ends() {
    let agent = Agent::new();
    let client = agent.alice.with_idempotency_key("k");
    let id = submit(&client, go()).await.unwrap().id;
    assert_eq!(submit(&client, go()).await.unwrap().id, id);
    agent.job().await.complete().await;
    assert_eq!(client.send_message(go()).await.unwrap(), Reply::Task(agent.get(&id).await));
    let replay = client.send_streaming_message(go()).await.unwrap();
    assert_eq!(told(replay).await, ["1 task SUBMITTED", "2 WORKING", "3 COMPLETED"]);
    assert!(agent.has_no_new_job().await);
}

#[tokio::test(start_paused = true)]
async fn concurrent_repeats_run_once() {
    let agent = Agent::new();
    let client = agent.alice.with_idempotency_key("k");
    let held = agent.log.gate.write().await;
    let release = async {
        settle().await;
        drop(held);
    };
    let (tasks, ()) = tokio::join!(try_join_all((0..20).map(|_| submit(&client, go()))), release);
    let job = agent.job().await;
    assert!(tasks.unwrap().iter().all(|task| task.id == job.id()));
    assert!(agent.has_no_new_job().await);
}

#[tokio::test(start_paused = true)]
async fn a_key_belongs_to_its_caller() {
    let agent = Agent::new();
    let hers = submit(&agent.alice.with_idempotency_key("k"), go()).await.unwrap();
    let his = submit(&agent.bob.with_idempotency_key("k"), go()).await.unwrap();
    assert_ne!(hers.id, his.id);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_refused_for_other_content() {
    let agent = Agent::new();
    let client = agent.alice.with_idempotency_key("k");
    let id = submit(&client, go()).await.unwrap().id;
    for other in
        [Message::user("stop"), go().with_skill("admin"), go().with_context("c".into()), go().with_task(id)]
    {
        assert_eq!(submit(&client, other).await.unwrap_err().field(), Some("Idempotency-Key"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reused_message_id_makes_a_new_task() {
    let (agent, message) = (Agent::new(), go());
    let first = submit(&agent.alice, message.clone()).await.unwrap();
    assert_ne!(submit(&agent.alice, message).await.unwrap().id, first.id);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_follow_up_is_taken_once_even_after_the_end() {
    let agent = Agent::new();
    let job = agent.start().await;
    let (client, more) = (agent.alice.with_idempotency_key("k"), Message::user("more").with_task(job.id()));
    try_join_all((0..5).map(|_| submit(&client, more.clone()))).await.unwrap();
    job.complete().await;
    assert_eq!(submit(&client, more).await.unwrap().history.len(), 2);
}
