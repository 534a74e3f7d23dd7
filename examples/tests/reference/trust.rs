use std::time::Duration;

use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};
use weave::{
    a2a::{ErrorKind, EventStream, ListTasks, Task, TaskState},
    prelude::*,
};

use crate::fleet::{Fleet, PATIENCE};

/// Folds a stream from its start into the completed task, checking that no event is missing or repeated.
pub(crate) async fn read_to_end(mut events: EventStream) -> Task {
    let (mut task, mut expected) = (Task::default(), 1);
    while let Some(event) = tokio::time::timeout(PATIENCE, events.next()).await.unwrap() {
        let event = event.unwrap();
        assert_eq!(event.sequence, Some(expected));
        expected += 1;
        task.apply(event.update);
    }
    assert_eq!(task.status.state, TaskState::Completed);
    task
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minute_of_calls_and_a_long_stream_ride_out_ten_second_certificates() {
    let mut fleet = Fleet::new(Duration::from_secs(10));
    let _agent = fleet.serve("worker").await;
    let alice = fleet.caller("alice").await;
    let client = alice.client("worker").unwrap();
    let minute = json!({"to": 600, "delay_ms": 100});

    let stream =
        client.send_streaming_message(Message::user(minute.clone()).with_skill("count")).await.unwrap();
    let stream = read_to_end(stream).shared();
    let blocking = alice.call::<_, String>("worker", "count", &minute).timeout(3 * PATIENCE).into_future();
    let steady = async {
        let mut calls = 0;
        while stream.peek().is_none() {
            calls += 1;
            let sum: Value = alice.call("worker", "add", &json!({"a": calls, "b": 1})).await.unwrap();
            assert_eq!(sum, json!({"sum": calls + 1}));
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        calls
    };
    let (streamed, blocking, calls) = tokio::join!(stream.clone(), blocking, steady);

    let whole: String = (1..=600).map(|number| number.to_string()).collect();
    assert_eq!(streamed.output(), whole);
    assert_eq!(blocking.unwrap(), whole);
    assert_eq!(
        client.list_tasks(ListTasks::default()).await.unwrap().total_size,
        calls + 2,
        "a call ran twice"
    );

    let audit = std::fs::read_to_string(fleet.path(".weave/worker/audit.jsonl")).unwrap();
    let resumptions = audit.matches("SubscribeToTask").count();
    assert!(resumptions >= 5, "the stream outlived its certificates: it resumed {resumptions} times");
}

#[tokio::test]
async fn an_edit_of_the_policy_file_ends_an_open_stream() {
    let mut fleet = Fleet::new(Duration::from_secs(600));
    let _agent = fleet.serve("worker").await;
    let client = fleet.caller("alice").await.client("worker").unwrap();
    let endless = Message::user(json!({"to": 1, "delay_ms": 3_600_000})).with_skill("count");
    let events = client.send_streaming_message(endless).await.unwrap();

    std::fs::write(fleet.path("worker.rego"), "package test\nallow := false\nreason := \"closed\"\n")
        .unwrap();
    let last =
        tokio::time::timeout(PATIENCE, events.collect::<Vec<_>>()).await.unwrap().pop().unwrap().unwrap_err();
    assert_eq!((last.kind(), last.message()), (ErrorKind::PermissionDenied, "closed"));
}
