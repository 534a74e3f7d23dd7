//! Trouble with the default store's file.

use serde_json::json;
use weave::a2a::Message;

use crate::fleet::Fleet;

#[tokio::test]
async fn a_second_process_on_the_same_file_is_refused_and_the_first_goes_on() {
    let mut fleet = Fleet::default();
    let _first = fleet.serve("worker").await;
    let client = fleet.caller("alice").await.client("worker").unwrap();

    let elsewhere = json!({"authorization": {"audit": {"destination": "stderr"}}});
    let refusal = fleet.serve_with("worker", elsewhere).await.err().unwrap();
    assert!(refusal.contains("tasks.db") && refusal.contains("another process"), "{refusal}");
    assert_eq!(client.send_message(Message::user("still here")).await.unwrap().output(), "still here");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_new_work_loses_nothing_and_is_recovered_from() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
    use weave::a2a::{ErrorKind, SendMessage, TaskState};

    use crate::load::{Followed, count, counted, stored_tasks, until_answered};

    const ROOM: u64 = 1 << 20;
    let mut fleet = Fleet::default();
    // The limit is on files, so an audit log in a pipe leaves the store alone to fail.
    let piped_audit = json!({"authorization": {"audit": {"destination": "stderr"}}});
    let mut agent = fleet.serve_with("worker", piped_audit).await.unwrap();
    let client = fleet.balanced("alice", "worker", &[&agent]).await;
    let usual = getrlimit(Resource::Fsize);
    let limit = |current| prlimit(Some(agent.pid()), Resource::Fsize, Rlimit { current, ..usual }).unwrap();
    let text = "x".repeat(20_000);
    let echo =
        || client.send_message(SendMessage::from(Message::user(text.as_str())).returning_immediately());

    let mut counting = Followed::send(&client, count(100, 20)).await;
    limit(Some(ROOM));
    let mut acknowledged = Vec::new();
    let refusal = loop {
        match echo().await {
            Ok(reply) => acknowledged.push(reply.into_task().unwrap().id),
            Err(error) => break error,
        }
        assert!(acknowledged.len() < 1000, "the disk never filled");
    };
    assert_eq!(refusal.kind(), ErrorKind::Unavailable, "{refusal:?}");
    assert!(!acknowledged.is_empty());
    for task in &acknowledged {
        client.get_task(task.clone()).await.expect("reads go on");
    }

    limit(usual.current);
    acknowledged.push(until_answered(echo).await.into_task().unwrap().id);
    assert_eq!(counting.end().await.output(), counted(100));
    agent.stop().await;
    agent.restart().await;

    counting.check_against_store(&client).await;
    for task in &acknowledged {
        let task = client.get_task(task.clone()).await.unwrap();
        assert_eq!((task.status.state, task.output()), (TaskState::Completed, text.as_str().into()));
    }
    assert_eq!(stored_tasks(&client).await, acknowledged.len() + 1, "a refused send left a task");
}
