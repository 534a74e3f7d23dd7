use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use weave_a2a::{TaskState::*, *};

use crate::{dialects::*, fixtures::*};

type Statuses<'a> = &'a [(TaskState, Option<&'a str>)];

async fn respond(server: &Server<()>, method: &str, params: Value) -> http::Response<Body> {
    let head = http::Request::post("/a2a").header("content-type", "application/json");
    server.respond((), full(head, rpc(method, params))).await
}

/// A task with a past, whose future comes four seconds after a subscription.
fn task_with(past: Statuses, future: Statuses, replays: bool) -> Server<()> {
    let numbered =
        past.iter().chain(future).zip(1..).map(|(&(state, text), at)| status_event(at, state, text));
    let mut past_events: Vec<_> = numbered.collect();
    let future = past_events.split_off(past.len());
    let mut task = Task::new("t".into(), "c".into(), TaskStatus::default());
    past_events.iter().for_each(|event| task.apply(event.update.clone()));
    let answer = move |call: Call<()>, request: Request| {
        let ended = task.status.state.is_terminal();
        let opening = match (&request, call.last_event_id) {
            (Request::GetTask(_), _) => return Ok(Response::Task(task.clone())),
            (_, None) if !ended => {
                vec![Event::new(Some(past_events.len() as u64), Update::Task(task.clone()))]
            }
            (_, Some(0)) if replays => past_events.clone(),
            _ => return Err(Error::unsupported(&request)),
        };
        let future = future.clone();
        let later = stream::once(async move {
            tokio::time::sleep(Duration::from_secs(if ended { 0 } else { 4 })).await;
            stream::iter(future)
        });
        Ok(Response::Stream(stream::iter(opening).chain(later.flatten()).map(Ok).boxed()))
    };
    server(answer).agentvault(true)
}

/// Each event as its state, text or error, and `:` for a keep-alive.
async fn shown(server: &Server<()>) -> Vec<String> {
    let frames = frames(respond(server, "tasks/sendSubscribe", json!({"id": "t"})).await).await;
    let summary = |(head, data): (String, Value)| {
        let text = match head.as_str() {
            "event: task_status" => &data["state"],
            "event: task_message" if data["message"]["role"] == "assistant" => {
                &data["message"]["parts"][0]["content"]
            }
            "event: error" => return data["error"].as_str().unwrap().to_owned(),
            _ => return head,
        };
        assert!(data["taskId"] == "t" && data["timestamp"].is_string(), "{data}");
        text.as_str().unwrap().to_owned()
    };
    frames.into_iter().map(summary).collect()
}

#[tokio::test(start_paused = true)]
async fn a_subscription_shows_the_present_turn_from_its_start_and_closes_at_its_end() {
    let talk = [
        (Submitted, None),
        (InputRequired, Some("one")),
        (Working, None),
        (InputRequired, Some("two")),
        (Working, None),
        (Completed, Some("bye")),
    ];
    for (happened, expected) in [
        (1, &["SUBMITTED", ":", "one", "INPUT_REQUIRED"][..]),
        (2, &["SUBMITTED", "one", "INPUT_REQUIRED"]),
        (3, &["WORKING", ":", "two", "INPUT_REQUIRED"]),
        (4, &["WORKING", "two", "INPUT_REQUIRED"]),
        (6, &["WORKING", "bye", "COMPLETED"]),
    ] {
        assert_eq!(shown(&task_with(&talk[..happened], &talk[happened..], true)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_replay_the_task_is_shown_as_it_stands() {
    let server = task_with(&[(Submitted, None), (AuthRequired, Some("wait"))], &[(Rejected, None)], false);
    assert_eq!(shown(&server).await, ["wait", "WORKING", ":", "FAILED"]);
    assert_eq!(shown(&task_with(&[(Completed, Some("done"))], &[], false)).await, ["done", "COMPLETED"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_subscription_never_looks_like_an_empty_one() {
    assert_eq!(shown(&task_with(&[(Working, None)], &[], true)).await, ["WORKING", ":", "CONNECTION_LOST"]);
    for (error, status) in [(Error::task_not_found(), 404), (Error::denied("no", "d"), 403)] {
        let server = server(move |_, _| Err(error.clone())).agentvault(true);
        assert_eq!(respond(&server, "tasks/sendSubscribe", json!({"id": "t"})).await.status(), status);
        assert_eq!(respond(&server, "tasks/sendSubscribe", json!({})).await.status(), 400);
    }
}

#[tokio::test]
async fn a_send_returns_at_once_with_its_task_and_skill() {
    let server = server(|_, request| {
        let SendMessage { message, configuration, .. } = request.as_send().unwrap();
        assert!(configuration.return_immediately);
        assert_eq!((message.text(), message.data()), ("hi".into(), Some(json!({"a": 1}))));
        assert_eq!((message.skill().unwrap(), &message.task_id), (Some("chat"), &Some("t".into())));
        Ok(Response::Reply(Reply::Task(of(json!({"id": "t"})))))
    });
    let parts = json!([
        {"type": "text", "content": "hi"}, {"type": "data", "content": {"a": 1}}, {"type": "file", "url": "https://f.test/"},
    ]);
    let params =
        json!({"id": "t", "message": {"role": "user", "parts": parts, "metadata": {"skillId": "chat"}}});
    let (_, answer) = read(respond(&server.agentvault(true), "tasks/send", params).await).await;
    assert_eq!(answer["result"], json!({"id": "t"}));
}

#[tokio::test]
async fn a_task_has_every_required_member_and_a_cancel_succeeds() {
    let at = "2026-01-02T03:04:05.000Z";
    let task: Task = of(json!({
        "id": "t", "status": {"state": "TASK_STATE_CANCELED", "timestamp": at},
        "history": [{"role": "ROLE_AGENT", "parts": [{"data": 1}, {"raw": "AQI="}, {"url": "s3://b/k"}]}, {"parts": []}],
        "artifacts": [
            {"artifactId": "a", "parts": [{"text": "he"}, {"text": "llo"}]},
            {"artifactId": "b", "parts": [{"url": "https://f.test/"}]},
        ],
    }));
    let server = server(move |_, _| Ok(Response::Task(task.clone()))).agentvault(true);
    let parts = [json!({"value": 1}), json!({"bytes": "AQI="}), json!({"url": "s3://b/k"})]
        .map(|content| json!({"type": "data", "content": content, "mediaType": "application/json"}));
    assert_eq!(
        read(respond(&server, "tasks/get", json!({"id": "t"})).await).await.1["result"],
        json!({
            "id": "t", "state": "CANCELED", "createdAt": at, "updatedAt": at,
            "messages": [{"role": "assistant", "parts": parts}],
            "artifacts": [
                {"id": "a", "type": "text", "content": "hello", "mediaType": "text/plain"},
                {"id": "b", "type": "file", "url": "https://f.test/"},
            ],
        })
    );
    let (_, answer) = read(respond(&server, "tasks/cancel", json!({"id": "t"})).await).await;
    assert_eq!(answer["result"], json!({"success": true}));
}

#[tokio::test]
async fn refusals_use_the_dialects_codes() {
    let server = server(|_, request| match request {
        Request::CancelTask(_) => Err(Error::new(ErrorKind::TaskNotCancelable, "ended")),
        _ => Err(Error::task_not_found()),
    })
    .agentvault(true);
    let message =
        |role, content: Value| json!({"role": role, "parts": [{"type": "text", "content": content}]});
    for (method, params, code) in [
        ("tasks/get", json!({"id": "t"}), -32001),
        ("tasks/cancel", json!({"id": "t"}), -32000),
        (
            "tasks/send",
            json!({"message": message("user", json!("hi")), "webhookUrl": "https://hook.test/"}),
            -32000,
        ),
        ("tasks/send", json!({"message": message("system", json!("hi"))}), -32602),
        ("tasks/send", json!({"message": message("user", json!(1))}), -32602),
        ("tasks/send", json!({"message": {"role": "user"}}), -32602),
        ("message/send", json!({}), -32601),
    ] {
        assert_eq!(read(respond(&server, method, params).await).await.1["error"]["code"], code, "{method}");
    }
}

#[tokio::test]
async fn the_dialect_is_off_until_asked_for_and_then_takes_both_paths() {
    for (enabled, status) in [(false, 404), (true, 200)] {
        let server = server(|_, _| Ok(Response::Card(Arc::new(of(card(false)))))).agentvault(enabled);
        for head in [http::Request::get("/agent-card.json"), post().uri("/a2a"), post().uri("/a2a/")] {
            assert_eq!(server.respond((), full(head, rpc("tasks/get", json!({})))).await.status(), status);
        }
    }
}

#[tokio::test]
async fn the_card_has_a_url_that_the_client_takes_or_is_refused() {
    for (interface, url) in [
        ("https://agent.test/", json!("https://agent.test/a2a")),
        ("https://[::1]:8443/behind/", json!("https://[::1]:8443/behind/a2a")),
        ("http://127.0.0.1:8003", json!("http://localhost:8003/a2a")),
        ("http://agent.test/", Value::Null),
    ] {
        let mut card = AgentCard::default();
        card.supported_interfaces = vec![AgentInterface::new(interface, "JSONRPC", "1.0")];
        let server = server(move |_, _| Ok(Response::Card(card.clone().into()))).agentvault(true);
        let (status, card) =
            read(server.respond((), full(http::Request::get("/agent-card.json"), "")).await).await;
        assert_eq!((status.is_success(), &card["url"]), (!url.is_null(), &url));
    }
}
