use std::time::Duration;

use futures::StreamExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use weave::{
    a2a::{SendMessage, Task, TaskState},
    prelude::*,
};

use crate::fleet::{Fleet, PATIENCE, id};

#[tokio::test]
async fn each_capability_does_as_documented() {
    let mut fleet = Fleet::new(Duration::from_secs(600));
    let _agents = (fleet.serve("back").await, fleet.serve("front").await);
    let (alice, admin) = (fleet.caller("alice").await, fleet.caller("admin-1").await);
    let call = |capability, input: Value| alice.call::<_, Value>("front", capability, &input);

    assert_eq!(call("echo", json!("héllo")).await.unwrap(), "héllo");
    assert_eq!(call("add", json!({"a": i64::MAX - 1, "b": 1})).await.unwrap(), json!({"sum": i64::MAX}));
    assert!(matches!(call("add", json!({"a": i64::MAX, "b": 1})).await, Err(CallError::Failed(_))));
    assert_eq!(call("whoami", json!({})).await.unwrap(), json!({"caller": id("alice"), "chain": []}));
    assert_eq!(call("count", json!({"to": 3})).await.unwrap(), "123");

    assert!(matches!(call("admin", json!({})).await, Err(CallError::Denied { .. })));
    assert_eq!(admin.call::<_, Value>("front", "admin", &()).await.unwrap(), json!({"ok": true}));

    for panic in [false, true] {
        let Err(CallError::Failed(task)) = call("fail", json!({"panic": panic})).await else { panic!() };
        assert_eq!(task.status.text(), "internal error");
    }
    let relayed =
        call("relay", json!({"target": "back", "capability": "whoami", "input": {}})).await.unwrap();
    assert_eq!(relayed, json!({"caller": id("front"), "chain": [id("alice")]}));
}

#[tokio::test]
async fn greet_and_chat_take_further_messages() {
    let mut fleet = Fleet::new(Duration::from_secs(600));
    let _agent = fleet.serve("worker").await;
    let alice = fleet.caller("alice").await;
    let client = alice.client("worker").unwrap();

    let Err(CallError::Waiting(task)) = alice.call::<_, String>("worker", "greet", &()).await else {
        panic!()
    };
    assert_eq!(
        client.send_message(Message::user("Ada").with_task(task.id)).await.unwrap().output(),
        "Hello, Ada"
    );

    let mut events = client.send_streaming_message(Message::user("one").with_skill("chat")).await.unwrap();
    let mut chat = Task::default();
    for expected in ["history: 1", "history: 2"] {
        while chat.status.text() != expected {
            chat.apply(tokio::time::timeout(PATIENCE, events.next()).await.unwrap().unwrap().unwrap().update);
        }
        let more = SendMessage::from(Message::user("more").with_task(chat.id.clone()));
        client.send_message(more.returning_immediately()).await.unwrap();
    }
    assert_eq!(client.cancel_task(chat.id).await.unwrap().status.state, TaskState::Canceled);
}

#[tokio::test]
async fn either_signal_lets_a_running_task_end_and_exits_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut fleet = Fleet::new(Duration::from_secs(600));
        let mut agent = fleet.serve("worker").await;
        let client = fleet.caller("alice").await.client("worker").unwrap();
        let count = Message::user(json!({"to": 3, "delay_ms": 100})).with_skill("count");
        let events = client.send_streaming_message(count).await.unwrap();

        agent.signal(signal);
        assert_eq!(crate::trust::read_to_end(events).await.output(), "123");
        assert!(agent.exit().await.success());
    }
}
