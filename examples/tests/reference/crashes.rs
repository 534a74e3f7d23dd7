//! `kill -9` of an agent with the default store.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use weave::{
    a2a::{ErrorKind, Message, PushConfig, SendMessage, TaskId, TaskState, Timestamp, Update},
    agent::{ApprovalDecision, Approvals},
};

use crate::{
    fleet::{Fleet, PATIENCE, eventually, in_time},
    load::{Followed, INTERRUPTED, count, counted, relayed_count, stored_tasks, under_load, until_answered},
};

const KILLS: usize = 50;
const SEED: u64 = 0x5eed;

#[tokio::test(flavor = "multi_thread")]
async fn kills_at_random_moments_under_load_lose_no_task_and_no_event() {
    let mut fleet = Fleet::default();
    let (back, mut agent) = (fleet.serve("back").await, fleet.serve("worker").await);
    let client = fleet.balanced("alice", "worker", &[&agent]).await;

    let (mut random, mut kills) = (fastrand::Rng::with_seed(SEED), Vec::new());
    let tasks = under_load(&client, SEED, async {
        for _ in 0..KILLS {
            tokio::time::sleep(Duration::from_millis(random.u64(..1200))).await;
            agent.kill().await;
            kills.push(Timestamp::now());
            agent.restart().await;
        }
    })
    .await;

    let relays = tasks.iter().filter(|task| task.skill == "relay").count();
    let children = stored_tasks(&fleet.balanced("worker", "back", &[&back]).await).await;
    assert_eq!(children, relays, "each relay has one child");

    // A task that spans a kill was ended by a later process, and its caller heard so on a resumed stream.
    let recovered: Vec<_> = tasks.iter().filter(|task| kills.iter().any(|kill| task.spans(*kill))).collect();
    let hits = kills.iter().filter(|kill| recovered.iter().any(|task| task.spans(**kill))).count();
    assert!(hits >= KILLS * 4 / 5, "only {hits} kills found a task under way");
    eprintln!("{hits} kills interrupted {} of {} tasks", recovered.len(), tasks.len());
    for skill in ["count", "greet", "chat", "relay"] {
        assert!(recovered.iter().any(|task| task.skill == skill), "no {skill} was under way at a kill");
    }
}

#[tokio::test]
async fn a_deploy_that_waits_through_a_kill_plans_once_and_applies_once() {
    let mut fleet = Fleet::default();
    let mut agent = fleet.serve("worker").await;
    let client = fleet.caller("alice").await.client("worker").unwrap();
    let approver = fleet.user("dana").await.approvals("worker").unwrap();
    let effects = || std::fs::read_to_string(fleet.path(".weave/worker/effects.log")).unwrap();

    let deploy = Message::user(json!({"environment": "production"})).with_skill("deploy");
    let mut deploy = Followed::send(&client, deploy).await;
    let id = deploy.until(|task| task.status.state == TaskState::AuthRequired).await.id.clone();
    agent.kill().await;
    agent.restart().await;
    assert_eq!(until_answered(|| client.get_task(id.clone())).await.status.state, TaskState::AuthRequired);
    assert_eq!(effects(), format!("plan {id}\n"));

    assert_eq!(approve(&approver).await, id);
    let task = deploy.end().await;
    assert_eq!(task.status.state, TaskState::Completed);
    assert_eq!(task.output(), json!({"decision": "approved", "approver": "spiffe://example.org/user/dana"}));
    assert_eq!(effects(), format!("plan {id}\napply {id}\n"));
}

#[tokio::test]
async fn a_call_and_a_relay_ride_out_a_kill_with_the_same_task_and_the_same_child() {
    let mut fleet = Fleet::default();
    let (back, mut front) = (fleet.serve("back").await, fleet.serve("front").await);
    let (alice, children) = (fleet.caller("alice").await, fleet.balanced("front", "back", &[&back]).await);

    // The child cannot end before it is approved, so the kill finds both it and the call under way.
    let relay = json!({"target": "back", "capability": "deploy", "input": {"environment": "staging"}});
    let call = alice.call::<_, Value>("front", "relay", &relay).timeout(PATIENCE);
    let approver = fleet.user("dana").await.approvals("back").unwrap();
    let (output, ()) = tokio::join!(call.into_future(), async {
        eventually(async || (stored_tasks(&children).await == 1).then_some(())).await;
        front.kill().await;
        front.restart().await;
        approve(&approver).await;
    });

    assert_eq!(output.unwrap()["decision"], "approved");
    assert_eq!(stored_tasks(&alice.client("front").unwrap()).await, 1);
    assert_eq!(stored_tasks(&children).await, 1);
}

#[tokio::test]
async fn nobody_approves_their_own_relayed_deploy() {
    let mut fleet = Fleet::default();
    let _agents = (fleet.serve("back").await, fleet.serve("front").await);
    let (erin, dana) = (fleet.user("erin").await, fleet.user("dana").await.approvals("back").unwrap());
    let relay = json!({"target": "back", "capability": "deploy", "input": {"environment": "staging"}});
    let call = erin.call::<_, Value>("front", "relay", &relay).timeout(PATIENCE);

    let (output, ()) = tokio::join!(call.into_future(), async {
        let request = eventually(async || dana.list("").await.unwrap().approvals.pop()).await;
        let own = erin.approvals("back").unwrap().decide(ApprovalDecision::approve(request.id)).await;
        assert!(matches!(own, Err(weave::CallError::Denied { .. })));
        approve(&dana).await;
    });
    assert_eq!(output.unwrap()["approver"], "spiffe://example.org/user/dana");
}

#[tokio::test]
async fn a_cancel_after_a_kill_still_reaches_the_running_child() {
    let mut fleet = Fleet::default();
    let (back, mut front) = (fleet.serve("back").await, fleet.serve("front").await);
    let client = fleet.balanced("alice", "front", &[&front]).await;
    let children = fleet.balanced("front", "back", &[&back]).await;
    let child = async || children.list_tasks(Default::default()).await.unwrap().tasks.pop();

    let relay = Followed::send(&client, relayed_count(1, 3_600_000)).await;
    eventually(child).await;
    front.kill().await;
    front.restart().await;
    until_answered(|| client.cancel_task(relay.id())).await;

    eventually(async || child().await.filter(|child| child.status.state == TaskState::Canceled)).await;
    assert_eq!(stored_tasks(&children).await, 1);
}

#[tokio::test]
async fn an_interrupted_count_fails_with_the_reason_and_keeps_its_chunks() {
    let mut fleet = Fleet::default();
    let mut agent = fleet.serve("worker").await;
    let client = fleet.caller("alice").await.client("worker").unwrap();

    let mut counting = Followed::send(&client, count(100_000, 20)).await;
    counting.until(|task| task.output() == counted(3)).await;
    agent.kill().await;
    agent.restart().await;

    let status = &counting.end().await.status;
    assert_eq!((status.state, status.text().as_str()), (TaskState::Failed, INTERRUPTED));
    counting.check_against_store(&client).await;
}

#[tokio::test]
async fn an_idempotency_key_holds_across_a_kill() {
    let mut fleet = Fleet::default();
    let mut agent = fleet.serve("worker").await;
    let client = fleet.caller("alice").await.client("worker").unwrap().with_idempotency_key("order-7");

    let first = client.send_message(Message::user("once")).await.unwrap();
    agent.kill().await;
    agent.restart().await;

    assert_eq!(client.send_message(Message::user("once")).await.unwrap(), first);
    let reused = client.send_message(Message::user("other")).await.unwrap_err();
    assert_eq!((reused.kind(), reused.field()), (ErrorKind::InvalidParams, Some("Idempotency-Key")));
    assert_eq!(stored_tasks(&client).await, 1);
}

#[tokio::test]
async fn a_push_that_was_not_delivered_before_a_kill_is_delivered_after_it() {
    let mut fleet = Fleet::default();
    let push = json!({"push": {"allowed_networks": ["127.0.0.1"]}});
    let mut agent = fleet.serve_with("worker", push).await.unwrap();
    let client = fleet.caller("alice").await.client("worker").unwrap();
    let webhook = TcpListener::bind("127.0.0.1:0").await.unwrap();

    let mut send = SendMessage::from(Message::user("news"));
    let url = format!("http://{}/hook", webhook.local_addr().unwrap());
    send.configuration.task_push_notification_config = Some(PushConfig::new(url));
    let task = client.send_message(send).await.unwrap().into_task().unwrap();
    let (unanswered, _open) = receive(&webhook).await;
    agent.kill().await;
    agent.restart().await;

    let mut delivered: Vec<Update> = Vec::new();
    while delivered.last().and_then(Update::state) != Some(TaskState::Completed) {
        let (update, mut connection) = receive(&webhook).await;
        connection.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").await.unwrap();
        delivered.push(update);
    }
    assert_eq!(delivered[0], unanswered);
    assert!(delivered.iter().all(|update| update.task_id() == Some(&task.id)));
    assert_eq!(delivered.iter().filter(|update| matches!(update, Update::ArtifactUpdate(_))).count(), 1);
}

/// Approves the agent's next request, and says whose it was.
async fn approve(approver: &Approvals) -> TaskId {
    let request = eventually(async || approver.list("").await.unwrap().approvals.pop()).await;
    approver.decide(ApprovalDecision::approve(request.id)).await.unwrap();
    request.task_id
}

/// Reads the next post to `webhook`, and leaves the answer to the caller.
async fn receive(webhook: &TcpListener) -> (Update, TcpStream) {
    let mut request = BufReader::new(in_time(webhook.accept()).await.unwrap().0);
    let (mut line, mut body) = (String::new(), Vec::new());
    while line != "\r\n" {
        line.clear();
        assert_ne!(in_time(request.read_line(&mut line)).await.unwrap(), 0);
        if let Some(length) = line.strip_prefix("content-length:") {
            body.resize(length.trim().parse().unwrap(), 0);
        }
    }
    in_time(request.read_exact(&mut body)).await.unwrap();
    (serde_json::from_slice(&body).unwrap(), request.into_inner())
}
