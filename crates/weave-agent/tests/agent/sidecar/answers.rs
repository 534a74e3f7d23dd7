//! What the upstream answers reaches the caller whole, or as an error that names its cause.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};
use weave_a2a::{Binding, Event, Message, Reply, Request, Response, SendMessage, Task, TaskState, Update};
use weave_sidecar::SidecarBuilder;

use super::{
    UPSTREAM_BINDINGS,
    rig::{Rig, assert_done, say, send},
};
use crate::world::{next, until};

fn task(state: &str, members: Value) -> Value {
    let mut task = json!({"id": "t", "contextId": "c", "status": {"state": format!("TASK_STATE_{state}")}});
    task.as_object_mut().unwrap().extend(from_value::<serde_json::Map<_, _>>(members).unwrap());
    task
}

fn artifact(text: &str, metadata: Value) -> Value {
    json!({"artifactId": "a", "parts": [{"text": text}], "metadata": metadata})
}

/// The upstream streams `events` and closes its stream. It answers anything else with the task that is returned.
fn script(rig: &Rig, events: Vec<Value>, first: Value) -> Arc<Mutex<Value>> {
    let current = Arc::new(Mutex::new(first));
    let shown = current.clone();
    rig.plain.intercept(move |request, _| {
        let task = from_value(shown.lock().clone()).unwrap();
        let event = |update| Ok(Event::new(None, from_value(update).unwrap()));
        let response = match request {
            Request::SendStreamingMessage(_) => {
                Response::Stream(stream::iter(events.clone()).map(event).boxed())
            }
            Request::SendMessage(_) => Response::Reply(Reply::Task(task)),
            _ => Response::Task(task),
        };
        async { Ok(response) }.boxed()
    });
    current
}

#[tokio::test]
async fn the_metadata_of_a_streamed_task_and_of_its_events_passes_and_is_stored() {
    for binding in UPSTREAM_BINDINGS {
        let mut rig = Rig::of(binding, true).await;
        let opening = task("WORKING", json!({"metadata": {"run": "r1"}}));
        let status = |state: &str, metadata: Value| json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": state}, "metadata": metadata}});
        let chunk = |artifact: Value, append: bool| {
            let update = json!({"taskId": "t", "contextId": "c", "artifact": artifact, "append": append, "metadata": {"of": "chunk"}});
            json!({"artifactUpdate": update})
        };
        let events = vec![
            json!({"task": opening}),
            status("TASK_STATE_WORKING", json!({"step": "two"})),
            chunk(artifact("a", json!({"first": true})), false),
            chunk(artifact("b", json!({"last": true})), true),
            status("TASK_STATE_COMPLETED", json!({"cost": "low"})),
        ];
        script(&rig, events, opening);

        let events = rig.client("alice").send_streaming_message(say("echo", "hi")).await.unwrap();
        let events: Vec<Event> = events.try_collect().await.unwrap();
        let seen = events.iter().filter_map(|event| match &event.update {
            Update::StatusUpdate(update) if !update.metadata.is_empty() => Some(json!(update.metadata)),
            Update::ArtifactUpdate(update) => Some(json!(update.metadata)),
            _ => None,
        });
        assert_eq!(
            seen.collect::<Value>(),
            json!([{"run": "r1"}, {"step": "two"}, {"of": "chunk"}, {"of": "chunk"}, {"cost": "low"}])
        );
        rig.restart().await;
        let done = rig.client("alice").get_task(events[0].update.task_id().unwrap().clone()).await.unwrap();
        assert_eq!(json!(done.metadata), json!({"run": "r1", "step": "two", "cost": "low"}));
        assert_eq!(json!(done.artifacts[0].metadata), json!({"first": true, "last": true}));
    }
}

#[tokio::test]
async fn a_poll_that_finds_only_new_metadata_shows_it() {
    let rig = Rig::of(Binding::JsonRpc, false).await;
    let at = |state, stage: &str| {
        let metadata = json!({"stage": stage});
        let mut task =
            task(state, json!({"metadata": metadata, "artifacts": [artifact("a", metadata.clone())]}));
        task["status"]["message"] = json!({"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "busy"}], "metadata": metadata});
        task
    };
    let (current, alice) = (script(&rig, vec![], at("WORKING", "one")), rig.client("alice"));
    let id = send(&alice, SendMessage::from(say("echo", "hi")).returning_immediately()).await.id;
    for (state, stage) in [("WORKING", "one"), ("WORKING", "two"), ("COMPLETED", "three")] {
        *current.lock() = at(state, stage);
        until(async || {
            let task = json!(alice.get_task(id.clone()).await.unwrap());
            [&task, &task["artifacts"][0], &task["status"]["message"]]
                .iter()
                .all(|it| it["metadata"]["stage"] == stage)
        })
        .await;
    }
    assert_done(&alice.get_task(id).await.unwrap(), "a");
}

#[tokio::test]
async fn a_repeat_finds_the_metadata_and_extensions_of_a_direct_reply() {
    let rig = Rig::of(Binding::JsonRpc, false).await;
    rig.plain.intercept(|_, _| {
        let mut reply = Message::agent("at once");
        reply.metadata.insert("cost".into(), "low".into());
        reply.extensions.push("urn:example:stamp".into());
        async { Ok(Response::Reply(Reply::Message(reply))) }.boxed()
    });
    let alice = rig.client("alice").with_idempotency_key("k");
    alice.send_message(say("echo", "hi")).await.unwrap();
    let kept = send(&alice, say("echo", "hi")).await.artifacts.remove(0);
    assert_eq!(json!([kept.metadata, kept.extensions]), json!([{"cost": "low"}, ["urn:example:stamp"]]));
}

#[tokio::test]
async fn a_1_0_task_may_stay_at_work_for_long_after_its_stream_has_closed() {
    let rig = Rig::new().await;
    let working = task("WORKING", json!({}));
    let (current, alice) = (script(&rig, vec![json!({"task": working})], working), rig.client("alice"));
    let id = send(&alice, SendMessage::from(say("echo", "hi")).returning_immediately()).await.id;
    let has_canceled =
        || rig.plain.heard().iter().any(|(_, request)| matches!(request, Request::CancelTask(_)));
    // The clock jumps to each of the next fifty polls, which are a second apart.
    for _ in 0..50 {
        let heard = rig.plain.heard().len();
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(1)).await;
        tokio::time::resume();
        until(async || rig.plain.heard().len() > heard).await;
        assert!(!has_canceled());
        assert_eq!(alice.get_task(id.clone()).await.unwrap().status.state, TaskState::Working);
    }
    *current.lock() = task("COMPLETED", json!({"artifacts": [artifact("late", json!({}))]}));
    until(async || alice.get_task(id.clone()).await.unwrap().output() == "late").await;
}

#[tokio::test]
async fn an_http_answer_that_is_not_a2a_is_named_to_the_caller_and_in_the_health_report() {
    for binding in UPSTREAM_BINDINGS {
        let rig = Rig::of(binding, true).await;
        let health = async || rig.running.as_ref().unwrap().health().await.components["upstream"].clone();
        for (status, cause) in [(307, "redirect"), (404, "HTTP 404"), (401, "HTTP 401"), (500, "HTTP 500")] {
            *rig.plain.state.page.lock() = Some(status);
            let error = rig.client("alice").send_message(say("echo", "hi")).await.unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("MiB") && !error.contains("secret"), "{error}");
            assert!(health().await.contains(cause), "{}", health().await);
        }
        *rig.plain.state.page.lock() = None;
        assert_eq!(health().await, "healthy");
    }
}

#[tokio::test]
async fn the_answer_is_found_wherever_the_upstream_puts_it() {
    let mut wrong = Vec::new();
    for streams in [true, false] {
        for (case, events, answer) in crate::calling::answers::cases() {
            let updates: Vec<Update> = from_value(events.clone()).unwrap();
            if matches!(updates[0], Update::Message(_)) {
                continue;
            }
            let (rig, mut whole) = (Rig::of(Binding::JsonRpc, streams).await, weave_a2a::Task::default());
            whole.extend(updates);
            script(&rig, from_value(events).unwrap(), json!(whole));
            let got = send(&rig.client("alice"), say("echo", "go")).await.output();
            if got != answer {
                wrong.push(format!("{case}, streams: {streams}: {got}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn whole(id: &str, text: &str) -> Value {
    let artifact = json!({"artifactId": id, "parts": [{"text": text}]});
    json!({"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, "lastChunk": true}})
}

fn status(state: &str) -> Value {
    json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": task(state, json!({}))["status"]}})
}

#[tokio::test]
async fn whole_artifacts_come_once_and_in_order_however_the_task_ends() {
    for end in ["COMPLETED", "FAILED", "INPUT_REQUIRED"] {
        let rig = Rig::new().await;
        let opening = task("WORKING", json!({}));
        let events = vec![json!({"task": opening}), whole("a", "one"), whole("b", "two"), status(end)];
        script(&rig, events, opening);

        let alice = rig.client("alice");
        let mut events = alice.send_streaming_message(say("echo", "hi")).await.unwrap();
        let (mut seen, mut told) = (Vec::new(), Task::default());
        while matches!(told.status.state, TaskState::Unspecified | TaskState::Submitted | TaskState::Working)
        {
            let update = next(&mut events).await.unwrap().unwrap().update;
            if let Update::ArtifactUpdate(chunk) = &update {
                seen.push(chunk.artifact.artifact_id.clone());
            }
            told.apply(update);
        }
        assert_eq!(seen, ["a", "b"]);
        assert_eq!(json!(told.status.state), format!("TASK_STATE_{end}"));
        assert_eq!(alice.get_task(told.id).await.unwrap().artifacts, told.artifacts);
    }
}

#[tokio::test]
async fn an_artifact_that_comes_with_the_end_is_held_to_the_quota() {
    let mut rig = Rig::new().await;
    let limits = weave_tasks::Limits::default().max_bytes_per_owner(Some(50_000));
    let store = Arc::new(weave_tasks::MemoryStore::default());
    rig.restart_with(|builder, upstream| builder.task_log(store).task_limits(limits).upstream(upstream))
        .await;
    rig.plain.intercept(|_, _| {
        let event = |update| Ok(Event::new(None, from_value(update).unwrap()));
        let first = [json!({"task": task("WORKING", json!({}))}), whole("a", &"x".repeat(2 << 20))];
        let last = [whole("b", "more"), status("COMPLETED")];
        // What a caller stores is counted anew after a second.
        let later = tokio::time::sleep(Duration::from_millis(1500)).map(|()| stream::iter(last));
        let events = stream::iter(first).chain(later.flatten_stream()).map(event);
        async { Ok(Response::Stream(events.boxed())) }.boxed()
    });
    let task = send(&rig.client("alice"), say("echo", "hi")).await;
    assert_eq!((task.status.state, task.artifacts.len()), (TaskState::Failed, 1));
}
