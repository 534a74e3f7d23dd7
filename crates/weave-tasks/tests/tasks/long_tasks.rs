//! A read of a long task costs what it returns, and says the same as the whole log.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;
use weave_a2a::*;

use crate::fixtures::*;

fn get(task: &TaskId, history_length: Option<i32>) -> GetTask {
    let mut get = GetTask::from(task.clone());
    get.history_length = history_length;
    get
}

fn list(history_length: Option<i32>, include_artifacts: bool) -> ListTasks {
    let mut list = ListTasks::default();
    (list.history_length, list.include_artifacts) = (history_length, Some(include_artifacts));
    list
}

fn turn(task: &TaskId) -> SendMessage {
    let mut send = SendMessage::from(go().with_task(task.clone())).returning_immediately();
    send.configuration.history_length = Some(0);
    send
}

async fn entries_read<T>(agent: &Agent, request: impl Future<Output = Result<T, Error>>) -> usize {
    agent.log.entries_read.store(0, SeqCst);
    request.await.unwrap();
    agent.log.entries_read.load(SeqCst)
}

#[tokio::test(start_paused = true)]
async fn a_turn_and_a_short_read_cost_the_same_after_many_turns() {
    let mut costs = Vec::new();
    for turns in [50, 1000] {
        let agent = Agent::new();
        let (job, alice) = (agent.start().await, &agent.alice);
        for number in 0..turns {
            if [20, turns - 20].contains(&number) {
                job.chunk("rare", false).await;
            }
            job.run.report(Message::agent("next")).await.unwrap();
            alice.send_message(turn(&job.id())).await.unwrap();
        }
        costs.push([
            entries_read(&agent, alice.send_message(turn(&job.id()))).await,
            entries_read(&agent, alice.send_streaming_message(turn(&job.id()))).await,
            entries_read(&agent, alice.get_task(get(&job.id(), Some(0)))).await,
            entries_read(&agent, alice.get_task(get(&job.id(), Some(5)))).await,
            entries_read(&agent, async { Ok(job.run.message_after(turns).await.unwrap()) }).await,
        ]);
    }
    assert_eq!(costs[0], costs[1]);
}

#[tokio::test(start_paused = true)]
async fn a_listing_reads_no_chunks_that_it_does_not_return() {
    let agent = Agent::new();
    let job = agent.start().await;
    for _ in 0..2000 {
        job.chunk("text", false).await;
    }
    job.complete().await;
    assert_eq!(entries_read(&agent, agent.alice.list_tasks(list(None, false))).await, 17);
}

#[tokio::test(start_paused = true)]
async fn every_short_read_agrees_with_the_events_and_messages_of_the_task() {
    for seed in 0..20 {
        let (agent, mut random) = (Agent::new(), fastrand::Rng::with_seed(seed));
        let job = agent.start().await;
        let (id, mut whole) = (job.id(), agent.get(&job.id()).await);
        for _ in 0..random.usize(1..40) {
            let kind = random.u8(..5);
            for number in 0..random.usize(1..30) {
                let said = Message::agent(format!("{}", random.u32(..))).with_task(id.clone());
                let said = said.with_context(whole.context_id.clone());
                let mut metadata = Metadata::default();
                if kind == 0 {
                    let artifact = Artifact::new(random.u8(..3).to_string(), said.text());
                    let mut chunk = ArtifactUpdate::new(id.clone(), whole.context_id.clone(), artifact);
                    chunk.append = random.u8(..8) > 0;
                    job.run.publish_artifact(&chunk).await.unwrap();
                    whole.apply(Update::ArtifactUpdate(chunk));
                } else if kind == 1 {
                    let message = go().with_task(id.clone()).with_context(whole.context_id.clone());
                    submit(&agent.alice, message.clone()).await.unwrap();
                    whole.apply(Update::Message(message));
                } else {
                    metadata.extend((kind == 2).then(|| (random.u8(..50).to_string(), json!(number))));
                    let said = (kind == 3).then_some(said);
                    job.run.publish_status(TaskState::Working, said.clone(), &metadata, 0).await.unwrap();
                    let status = TaskStatus::new(TaskState::Working, said);
                    let mut update = StatusUpdate::new(id.clone(), whole.context_id.clone(), status);
                    update.metadata = metadata;
                    whole.apply(Update::StatusUpdate(update));
                }
            }
        }
        whole.status.timestamp = agent.get(&id).await.status.timestamp;
        for length in [None, Some(0), Some(1), Some(7), Some(40), Some(10_000)] {
            let mut expected = whole.clone().with_history_length(length);
            assert_eq!(agent.alice.get_task(get(&id, length)).await.unwrap(), expected, "seed {seed}");
            expected.artifacts.clear();
            assert_eq!(agent.alice.list_tasks(list(length, false)).await.unwrap().tasks, [expected]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_keeps_up_with_this_process_does_not_ask_the_store() {
    let agent = Agent::with(weave_tasks::MemoryStore::default(), weave_tasks::Limits::default());
    let job = agent.start().await;
    let mut events = agent.alice.subscribe_after(job.id(), 2).await.unwrap();
    assert!(is_silent(&mut events).await);
    agent.log.reads.store(0, SeqCst);
    for _ in 0..5 {
        job.chunk("a", false).await;
        futures::StreamExt::next(&mut events).await.unwrap().unwrap();
        assert!(is_silent(&mut events).await);
    }
    assert_eq!(agent.log.reads.load(SeqCst), 0);
}
