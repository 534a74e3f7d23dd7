//! A follow-up that the sidecar has acknowledged reaches the upstream, and once.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures::FutureExt;
use serde_json::json;
use tokio::sync::Semaphore;
use weave_a2a::{Activation, Error, ErrorKind, Message, Request, Response, SendMessage, Task, TaskState};

use super::{
    every_kind_of_upstream,
    rig::{Rig, assert_done, say, send},
};
use crate::world::until;

fn answer(task: &Task, text: &str) -> SendMessage {
    Message::user(text).with_task(task.id.clone()).into()
}

fn texts(rig: &Rig) -> Vec<String> {
    rig.plain.sends().iter().map(|send| send.message.text()).collect()
}

/// Drops the sidecar in the middle of its work, and starts another before an upstream that behaves.
async fn kill_and_restart(rig: &mut Rig) {
    rig.running = None;
    rig.plain.intercept(|_, usual| usual);
    rig.restart().await;
}

#[tokio::test]
async fn one_that_a_killed_sidecar_had_not_delivered_is_delivered_by_the_next() {
    every_kind_of_upstream(async |mut rig| {
        let asking = send(&rig.client("alice"), say("greet", "hi")).await;
        rig.plain
            .intercept(|request, usual| if request.as_send().is_some() { pending().boxed() } else { usual });
        let mut name = answer(&asking, "Ada");
        name.metadata.insert("locale".into(), "de".into());
        send(&rig.client("alice").with_idempotency_key("k"), name.clone().returning_immediately()).await;
        until(async || texts(&rig).len() == 2).await;
        kill_and_restart(&mut rig).await;

        assert_done(&send(&rig.client("alice").with_idempotency_key("k"), name).await, "Hello, Ada");
        let [_, lost, delivered] = &rig.plain.sends()[..] else { panic!("{:?}", texts(&rig)) };
        assert_eq!(lost.message.message_id, delivered.message.message_id);
        assert_eq!(json!(delivered.metadata), json!({"locale": "de"}));
    })
    .await;
}

#[tokio::test]
async fn a_cancel_that_comes_before_the_upstream_has_named_its_task_is_delivered() {
    let rig = Rig::new().await;
    let gate = Arc::new(Semaphore::new(0));
    let waiting = gate.clone();
    rig.plain.intercept(move |request, usual| match (request.as_send(), waiting.clone()) {
        (Some(_), gate) => {
            usual.then(async move |answer| gate.acquire().await.map(|_| answer).unwrap()).boxed()
        }
        _ => usual,
    });
    let alice = rig.client("alice");
    let task = send(&alice, SendMessage::from(say("gather", "a")).returning_immediately()).await;
    alice.cancel_task(task.id).await.unwrap();
    gate.add_permits(1);
    until(async || rig.plain.tasks().await.iter().map(|task| task.status.state).eq([TaskState::Canceled]))
        .await;
}

#[tokio::test]
async fn a_sidecar_that_is_killed_before_the_upstream_has_named_its_task_finds_it_again() {
    for is_canceled_first in [false, true] {
        let mut rig = Rig::new().await;
        rig.plain.intercept(|request, usual| match request {
            Request::SendStreamingMessage(_) => usual.then(|_| pending()).boxed(),
            Request::ListTasks(_) => pending().boxed(),
            _ => usual,
        });
        let alice = rig.client("alice");
        let task = send(&alice, SendMessage::from(say("gather", "a")).returning_immediately()).await;
        if is_canceled_first {
            alice.cancel_task(task.id.clone()).await.unwrap();
        }
        kill_and_restart(&mut rig).await;

        let alice = rig.client("alice");
        let expected = if is_canceled_first { TaskState::Canceled } else { TaskState::Completed };
        if !is_canceled_first {
            send(&alice, answer(&task, "b").returning_immediately()).await;
            assert_done(&send(&alice, answer(&task, "c")).await, "abc");
        }
        until(async || rig.plain.tasks().await.iter().map(|task| task.status.state).eq([expected])).await;
    }
}

#[tokio::test]
async fn a_cancel_that_meets_a_server_error_is_tried_again() {
    let rig = Rig::new().await;
    let alice = rig.client("alice");
    let task = send(&alice, SendMessage::from(say("gather", "a")).returning_immediately()).await;
    let has_failed = AtomicBool::new(false);
    rig.plain.intercept(move |request, usual| match request {
        Request::CancelTask(_) if !has_failed.swap(true, SeqCst) => {
            async { Err(Error::internal("no")) }.boxed()
        }
        _ => usual,
    });
    alice.cancel_task(task.id).await.unwrap();
    until(async || rig.plain.tasks().await.iter().map(|task| task.status.state).eq([TaskState::Canceled]))
        .await;
}

#[tokio::test]
async fn one_that_arrived_just_before_the_kill_is_not_sent_again() {
    every_kind_of_upstream(async |mut rig| {
        let alice = rig.client("alice");
        let task = send(&alice, SendMessage::from(say("gather", "a")).returning_immediately()).await;
        rig.plain.intercept(|request, usual| match request.as_send() {
            Some(send) if send.message.text() == "b" => usual.then(|_| pending()).boxed(),
            _ => usual,
        });
        send(&alice, answer(&task, "b").returning_immediately()).await;
        until(async || json!(rig.plain.tasks().await).to_string().contains(r#""text":"b""#)).await;
        kill_and_restart(&mut rig).await;

        assert_done(&send(&rig.client("alice"), answer(&task, "c")).await, "abc");
        assert_eq!(texts(&rig), ["a", "b", "c"]);
    })
    .await;
}

#[tokio::test]
async fn an_upstream_that_shows_no_history_has_the_answer_once_its_question_is_gone() {
    let mut rig = Rig::new().await;
    let asking = send(&rig.client("alice"), say("greet", "hi")).await;
    rig.plain.intercept(|_, usual| usual.then(|_| pending()).boxed());
    send(&rig.client("alice"), answer(&asking, "Ada").returning_immediately()).await;
    until(async || rig.plain.tasks().await[0].status.state.is_terminal()).await;
    rig.running = None;
    rig.plain.intercept(|_, usual| {
        let forget = |response| match response {
            Response::Task(task) => Response::Task(task.with_history_length(Some(0))),
            other => other,
        };
        usual.map(move |response| response.map(forget)).boxed()
    });
    rig.restart().await;

    let alice = rig.client("alice");
    until(async || alice.get_task(asking.id.clone()).await.unwrap().output() == "Hello, Ada").await;
    assert_eq!(texts(&rig), ["hi", "Ada"]);
}

#[tokio::test]
async fn one_that_meets_a_busy_upstream_or_a_broken_connection_is_tried_again() {
    for kind in [ErrorKind::Unavailable, ErrorKind::ConnectionLost] {
        let rig = Rig::new().await;
        let alice = rig.client("alice");
        let asking = send(&alice, say("greet", "hi")).await;
        let has_failed = AtomicBool::new(false);
        rig.plain.intercept(move |request, usual| match request {
            Request::SendStreamingMessage(_) if !has_failed.swap(true, SeqCst) => {
                async move { Err(Error::new(kind, "not now")) }.boxed()
            }
            _ => usual,
        });
        assert_done(&send(&alice, answer(&asking, "Ada")).await, "Hello, Ada");
    }
}

#[tokio::test]
async fn it_brings_its_own_request_metadata_output_modes_and_extensions() {
    let mut rig = Rig::new().await;
    rig.plain.state.card.lock()["capabilities"]["extensions"] = json!([{"uri": "urn:example:stamp"}]);
    rig.restart().await;
    let asking = send(&rig.client("alice"), say("greet", "hi")).await;
    let mut name = answer(&asking, "Ada");
    name.metadata.extend([("locale".into(), "de".into()), ("skillId".into(), "recall".into())]);
    name.configuration.accepted_output_modes = vec!["text/markdown".into()];
    let alice = rig.client("alice").with_extensions(Activation::requesting(["urn:example:stamp"]));
    assert_done(&send(&alice, name).await, "Hello, Ada");

    let (headers, request) = rig.plain.heard().pop().unwrap();
    let sent = request.as_send().unwrap();
    assert_eq!(json!(sent.metadata), json!({"locale": "de"}));
    assert_eq!(sent.configuration.accepted_output_modes, ["text/markdown"]);
    assert_eq!(headers["a2a-extensions"], "urn:example:stamp");
}
