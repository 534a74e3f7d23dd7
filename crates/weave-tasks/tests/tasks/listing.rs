use serde_json::{Value, json};
use weave_a2a::*;

use crate::fixtures::*;

async fn list(agent: &Agent, request: Value) -> Result<TaskPage, Error> {
    agent.alice.list_tasks(serde_json::from_value(request).unwrap()).await
}

async fn ids(agent: &Agent, request: Value) -> Vec<TaskId> {
    list(agent, request).await.unwrap().tasks.into_iter().map(|task| task.id).collect()
}

/// Statuses are stamped by the real clock, which pausing does not touch.
fn await_next_millisecond() {
    let now = Timestamp::now();
    while Timestamp::now() <= now {
        std::thread::yield_now();
    }
}

#[tokio::test(start_paused = true)]
async fn the_latest_status_comes_first_and_filters_combine() {
    let agent = Agent::new();
    let first = agent.start().await;
    let working = submit(&agent.alice, go().with_context("c".into())).await.unwrap().id;
    await_next_millisecond();
    let done = first.complete().await;
    let ended = agent.get(&done).await.status.timestamp;
    for (filter, expected) in [
        (json!({}), vec![done.clone(), working.clone()]),
        (json!({"contextId": "c"}), vec![working.clone()]),
        (json!({"status": TaskState::Working}), vec![working]),
        (json!({"statusTimestampAfter": ended}), vec![done]),
        (json!({"contextId": "c", "status": TaskState::Completed}), vec![]),
    ] {
        assert_eq!(ids(&agent, filter.clone()).await, expected, "{filter}");
    }
}

#[tokio::test(start_paused = true)]
async fn pages_hold_each_task_once_whatever_their_size() {
    let agent = Agent::new();
    for _ in 0..6 {
        submit(&agent.alice, go()).await.unwrap();
    }
    let all = ids(&agent, json!({})).await;
    for size in 1..=7 {
        let mut token = String::new();
        for (index, expected) in all.chunks(size).enumerate() {
            assert_eq!(token.is_empty(), index == 0);
            let page = list(&agent, json!({"pageSize": size, "pageToken": token})).await.unwrap();
            assert_eq!((page.page_size, page.total_size), (size as i32, 6));
            assert_eq!(page.tasks.into_iter().map(|task| task.id).collect::<Vec<_>>(), expected);
            token = page.next_page_token;
        }
        assert_eq!(token, "");
    }
    assert_eq!(list(&agent, json!({"pageToken": "junk"})).await.unwrap_err().field(), Some("pageToken"));
}

#[tokio::test(start_paused = true)]
async fn a_page_of_large_tasks_ends_early() {
    let agent = Agent::new();
    for _ in 0..2 {
        submit(&agent.alice, Message::user("x".repeat(4 << 20))).await.unwrap();
    }
    let page = list(&agent, json!({})).await.unwrap();
    let rest = ids(&agent, json!({"pageToken": page.next_page_token})).await;
    assert_eq!((page.tasks.len(), rest.len()), (1, 1));
    assert_ne!(page.tasks[0].id, rest[0]);
}

#[tokio::test(start_paused = true)]
async fn artifacts_are_listed_only_on_request() {
    let agent = Agent::new();
    let job = agent.start().await;
    job.chunk("a", true).await;
    let plain = list(&agent, json!({})).await.unwrap();
    assert_eq!((plain.page_size, plain.tasks[0].artifacts.len(), plain.tasks[0].history.len()), (50, 0, 1));
    let asked = list(&agent, json!({"includeArtifacts": true, "historyLength": 0})).await.unwrap();
    assert_eq!((asked.tasks[0].artifacts.len(), asked.tasks[0].history.len()), (1, 0));
}
