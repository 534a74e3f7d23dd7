use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::time::Instant;
use weave_a2a::*;

use crate::fixtures::*;

fn failure(kind: ErrorKind) -> Step {
    Err(Error::new(kind, "scripted"))
}

fn done() -> Step {
    json_answer(200, &result(json!({"task": {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}}})))
}

fn status(state: TaskState) -> Value {
    json!({"statusUpdate": {"taskId": "t", "status": {"state": state}}})
}

fn stream_of(events: &[(u64, Value)]) -> Step {
    let frame = |(id, update): &(u64, Value)| format!("id: {id}\ndata: {}\n\n", result(update.clone()));
    answer(200, "text/event-stream", chunked(events.iter().map(frame).collect::<String>().as_bytes(), 64))
}

#[tokio::test(start_paused = true)]
async fn a_repeated_send_keeps_its_key_and_the_next_send_gets_another() {
    let outage = [ErrorKind::ConnectionLost, ErrorKind::Unreachable, ErrorKind::Unavailable].map(failure);
    let agent = Scripted::new(card(true), outage.into_iter().chain([done(), done(), done()]));
    for client in [agent.client(), agent.client(), agent.client().with_idempotency_key("mine")] {
        client.send_message(Message::user("hi")).await.unwrap();
    }
    let keys = agent.headers("idempotency-key");
    assert!(!keys[0].is_empty() && keys[..4].iter().all(|key| *key == keys[0]), "{keys:?}");
    assert_ne!(keys[4], keys[0]);
    assert_eq!(keys[5], "mine");
}

#[tokio::test]
async fn a_key_that_no_header_could_hold_is_named() {
    let client = Scripted::new(card(true), []).client().with_idempotency_key("a\nb");
    assert_eq!(client.send_message(Message::user("hi")).await.unwrap_err().field(), Some("Idempotency-Key"));
}

#[tokio::test(start_paused = true)]
async fn a_send_is_never_repeated_to_an_agent_without_the_extension() {
    let agent = Scripted::new(card(false), [failure(ErrorKind::ConnectionLost), stream_of(&[]), done()]);
    let client = agent.client().with_idempotency_key("mine");
    assert_eq!(client.send_message(Message::user("hi")).await.unwrap_err().kind(), ErrorKind::ConnectionLost);
    let mut events = client.send_streaming_message(Message::user("hi")).await.unwrap();
    assert_eq!(events.next().await.unwrap().unwrap_err().kind(), ErrorKind::ConnectionLost);
    assert_eq!(
        client.subscribe_after("t".into(), 1).await.err().unwrap().kind(),
        ErrorKind::UnsupportedOperation
    );
    assert_eq!(agent.seen.lock().iter().map(|(_, repeat)| *repeat).collect::<Vec<_>>(), [Repeat::Unsafe; 2]);
}

#[tokio::test(start_paused = true)]
async fn cancels_refusals_and_agents_never_reached_get_one_try() {
    let agent = Scripted::new(card(true), [failure(ErrorKind::ConnectionLost), done()]);
    assert_eq!(
        agent.client().cancel_task(TaskId::from("t")).await.unwrap_err().kind(),
        ErrorKind::ConnectionLost
    );
    for kind in
        [ErrorKind::Unreachable, ErrorKind::Unavailable, ErrorKind::Untrusted, ErrorKind::PermissionDenied]
    {
        let agent = Scripted::new(card(true), [failure(kind), done()]);
        assert_eq!(agent.client().send_message(Message::user("hi")).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn after_the_window_it_gives_up_and_says_that_the_agent_may_have_acted() {
    let window = Duration::from_secs(5);
    let agent = Scripted::new(card(true), [failure(ErrorKind::ConnectionLost)]);
    let (client, began) =
        (agent.client_with(RemoteSettings::default().resume_window(window)), Instant::now());
    assert_eq!(client.send_message(Message::user("hi")).await.unwrap_err().kind(), ErrorKind::ConnectionLost);
    assert!((window..window * 2).contains(&began.elapsed()), "{:?} on the paused clock", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_replay_that_ends_early_resumes_even_if_it_showed_no_status() {
    let chunk = json!({"artifactUpdate": {"taskId": "t"}});
    let steps = [stream_of(&[(4, chunk)]), stream_of(&[]), stream_of(&[(5, status(TaskState::Completed))])];
    let agent = Scripted::new(card(true), steps);
    let events = agent.client().subscribe_after("t".into(), 3).await.unwrap();
    assert_eq!(events.map_ok(|event| event.sequence.unwrap()).try_collect::<Vec<_>>().await.unwrap(), [4, 5]);
    assert_eq!(agent.headers("last-event-id"), ["3", "4", "4"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_on_resuming_ends_the_stream_with_its_decision_id() {
    let denying = server(|_, _| Err(Error::denied("no longer", "d-1")));
    let refusal = denying.respond((), full(post(), rpc("ListTasks", json!({})))).await;
    let agent = Scripted::new(card(true), [stream_of(&[(1, status(TaskState::Working))]), Ok(refusal)]);
    let items: Vec<_> = agent.client().subscribe("t".into()).await.unwrap().collect().await;
    let [Ok(_), Err(error)] = &items[..] else { panic!("{items:?}") };
    assert_eq!((error.kind(), error.decision_id()), (ErrorKind::PermissionDenied, Some("d-1")));
}

#[tokio::test]
async fn the_card_chooses_the_path_and_tenant_but_never_the_host() {
    let offer = |binding, version| {
        let url = format!("https://elsewhere.test/{binding}/{version}?a=b");
        json!({"url": url, "protocolBinding": binding, "protocolVersion": version, "tenant": "blue"})
    };
    let offers = [offer("SOAP", "1.0"), offer("JSONRPC", "0.3"), offer("JSONRPC", "1.0.1")];
    let agent = Scripted::new(json!({"supportedInterfaces": offers}), [done()]);
    agent.client().send_message(Message::user("hi")).await.unwrap();
    assert_eq!(agent.headers("a2a-version"), ["1.0"]);
    let (request, _) = agent.seen.lock().remove(0);
    assert_eq!(request.uri().to_string(), "/JSONRPC/1.0.1?a=b");
    assert_eq!(serde_json::from_slice::<Value>(request.body()).unwrap()["params"]["tenant"], "blue");

    let client = Scripted::new(json!({"supportedInterfaces": offers[..1]}), []).client();
    assert_eq!(
        client.send_message(Message::user("hi")).await.unwrap_err().kind(),
        ErrorKind::VersionNotSupported
    );
}

#[tokio::test]
async fn endless_and_foreign_answers_are_errors_of_the_right_kind() {
    for (step, kind) in [
        (answer(200, "application/json", endless("    ")), ErrorKind::InvalidAgentResponse),
        (json_answer(200, "<html>"), ErrorKind::InvalidAgentResponse),
        (json_answer(200, &result(json!({}))), ErrorKind::InvalidAgentResponse),
        (json_answer(403, "<html>"), ErrorKind::PermissionDenied),
        (json_answer(200, r#"{"jsonrpc":"2.0","error":{"code":-32001}}"#), ErrorKind::TaskNotFound),
        (json_answer(200, r#"{"jsonrpc":"2.0","error":{"code":-32000}}"#), ErrorKind::Internal),
    ] {
        let client =
            Scripted::new(card(true), [step]).client_with(RemoteSettings::default().max_reply_bytes(1000));
        assert_eq!(client.send_message(Message::user("hi")).await.unwrap_err().kind(), kind);
    }
}
