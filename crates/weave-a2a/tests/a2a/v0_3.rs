use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use weave_a2a::*;

use crate::{dialects::*, fixtures::*, round_trip::any};

const SET: &str = "tasks/pushNotificationConfig/set";
const GET: &str = "tasks/pushNotificationConfig/get";
const LIST: &str = "tasks/pushNotificationConfig/list";
const DELETE: &str = "tasks/pushNotificationConfig/delete";

async fn respond(server: &Server<()>, method: &str, params: Value) -> http::Response<Body> {
    let head = http::Request::post("/").header("content-type", "application/json");
    server.respond((), full(head, rpc(method, params))).await
}

async fn call(server: &Server<()>, method: &str, params: Value) -> Value {
    read(respond(server, method, params).await).await.1
}

fn send(parts: Value) -> Value {
    json!({"message": {"kind": "message", "messageId": "m", "role": "user", "parts": parts}})
}

fn hello() -> Value {
    send(json!([{"kind": "text", "text": "hi"}]))
}

/// In 0.3 only a file has a name and a media type.
fn fit_parts(parts: &mut [Part]) {
    for part in parts.iter_mut().filter(|part| matches!(part.content, Content::Text(_) | Content::Data(_))) {
        (part.filename, part.media_type) = Default::default();
    }
}

fn fit_message(message: &mut Message) {
    message.role = if message.role == Role::User { Role::User } else { Role::Agent };
    fit_parts(&mut message.parts);
}

fn fit(update: &mut Update) {
    match update {
        Update::Task(task) => {
            task.history.iter_mut().chain(&mut task.status.message).for_each(fit_message);
            task.artifacts.iter_mut().for_each(|artifact| fit_parts(&mut artifact.parts));
        }
        Update::Message(message) => fit_message(message),
        Update::StatusUpdate(update) => update.status.message.iter_mut().for_each(fit_message),
        Update::ArtifactUpdate(update) => fit_parts(&mut update.artifact.parts),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn every_update_survives() {
    for seed in 0..400 {
        let mut event = Event::new(Some(seed), any(&mut Rng::with_seed(seed)));
        let client = joined(V0_3, streaming(vec![Ok(event.clone())]));
        let first = client.subscribe("t".into()).await.unwrap().try_next().await;
        fit(&mut event.update);
        assert_eq!(first.unwrap(), Some(event), "seed {seed}");
    }
}

#[tokio::test]
async fn every_valid_send_and_push_config_survives() {
    let (server, seen) = recording();
    let client = joined(V0_3, server);
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let mut config: PushConfig = any(rng);
        (config.url, config.id, config.task_id, config.tenant) =
            ("u".into(), "p".into(), None, String::new());
        let mut send: SendMessage = any(rng);
        send.tenant.clear();
        send.configuration.history_length = rng.bool().then(|| rng.i32(0..3));
        send.configuration.task_push_notification_config = rng.bool().then(|| config.clone());
        let message = &mut send.message;
        (message.message_id, message.role) = ("m".into(), Role::User);
        (message.task_id, message.context_id) =
            (rng.bool().then(|| "t".into()), rng.bool().then(|| "c".into()));
        message.parts.push(any(rng));
        fit_message(message);
        config.task_id = Some("t".into());
        for request in [Request::SendMessage(send), Request::CreatePushConfig(config)] {
            client.handle(Call::new(()), request.clone()).await.unwrap_err();
            assert_eq!(seen.lock().pop(), Some(request), "seed {seed}");
        }
    }
}

#[test]
fn a_task_is_written_in_the_old_shape() {
    let parts = json!([
        {"text": ""}, {"raw": "AQI=", "filename": "f", "mediaType": "a/b"}, {"url": "u"}, {"data": {}}, {"data": [1]},
    ]);
    let task: Task = of(json!({
        "id": "t", "contextId": "c", "artifacts": [{"artifactId": "a", "parts": parts}],
        "status": {"state": "TASK_STATE_INPUT_REQUIRED", "message": {"messageId": "m", "role": "ROLE_AGENT"}},
    }));
    let parts = json!([
        {"kind": "text", "text": ""},
        {"kind": "file", "file": {"bytes": "AQI=", "name": "f", "mimeType": "a/b"}},
        {"kind": "file", "file": {"uri": "u"}},
        {"kind": "data", "data": {}},
        {"kind": "data", "data": {"value": [1]}, "metadata": {"data_part_compat": true}},
    ]);
    let message = json!({"kind": "message", "messageId": "m", "role": "agent", "parts": []});
    assert_eq!(
        task.to_v0_3(),
        json!({
            "kind": "task", "id": "t", "contextId": "c", "artifacts": [{"artifactId": "a", "parts": parts}],
            "status": {"state": "input-required", "message": message},
        })
    );
}

#[tokio::test]
async fn a_send_blocks_unless_it_says_otherwise() {
    let (server, seen) = recording();
    for (blocking, immediate) in [(Value::Null, false), (json!(true), false), (json!(false), true)] {
        let mut params = hello();
        params["configuration"] = json!({"blocking": blocking});
        call(&server, "message/send", params).await;
        assert_eq!(seen.lock().pop().unwrap().as_send().unwrap().configuration.return_immediately, immediate);
    }
}

#[tokio::test]
async fn push_configs_are_nested_and_a_get_without_a_name_gives_the_first() {
    let server = server(|_, request| match request {
        Request::ListPushConfigs(list) if list.task_id.as_str() == "bare" => {
            Ok(Response::PushConfigs(Default::default()))
        }
        Request::ListPushConfigs(_) => Ok(Response::PushConfigs(of(json!({"configs": [
            {"taskId": "t", "id": "p", "url": "u", "authentication": {"scheme": "Bearer"}},
        ]})))),
        _ => Ok(Response::Empty),
    });
    let config = json!({
        "taskId": "t", "pushNotificationConfig": {"id": "p", "url": "u", "authentication": {"schemes": ["Bearer"]}},
    });
    assert_eq!(call(&server, LIST, json!({"id": "t"})).await["result"], json!([config]));
    assert_eq!(call(&server, GET, json!({"id": "t"})).await["result"], config);
    assert_eq!(call(&server, GET, json!({"id": "bare"})).await["error"]["code"], -32001);
    let deleted = call(&server, DELETE, json!({"id": "t", "pushNotificationConfigId": "p"})).await;
    assert_eq!(deleted.get("result"), Some(&Value::Null));
}

#[tokio::test]
async fn only_the_event_that_ends_a_stream_is_final() {
    use TaskState::*;
    let events =
        [Working, AuthRequired, InputRequired, Completed].map(|state| Ok(status_event(1, state, None)));
    let ended = Update::Task(Task::new("t".into(), "c".into(), TaskStatus::new(Completed, None)));
    for (events, method, params, marks) in [
        (events.to_vec(), "message/stream", hello(), json!([false, false, true])),
        (events.to_vec(), "tasks/resubscribe", json!({"id": "t"}), json!([false, false, false, true])),
        (events[..1].to_vec(), "message/stream", hello(), json!([false])),
        (vec![Ok(Event::new(None, ended))], "message/stream", hello(), json!([null, true])),
    ] {
        let frames = frames(respond(&streaming(events), method, params).await).await;
        assert_eq!(frames.iter().map(|(_, data)| data["result"]["final"].clone()).collect::<Value>(), marks);
    }
}

#[tokio::test]
async fn errors_name_fields_as_the_caller_wrote_them() {
    let with = |name: &str, member: &str, value: Value| {
        let mut params = hello();
        params[name][member] = value;
        ("message/send", params)
    };
    for ((method, params), field) in [
        (with("message", "role", json!("ROLE_USER")), "message.role"),
        (with("message", "role", json!("agent")), "message.role"),
        (with("message", "parts", json!([{"kind": "text", "data": {}}])), "message.parts[0]"),
        (with("message", "parts", json!([{"kind": "file", "file": {"bytes": "!"}}])), "message.parts[0]"),
        (
            with("message", "parts", json!([{"kind": "file", "file": {"uri": 1}}])),
            "message.parts[0].file.uri",
        ),
        (with("message", "parts", json!([{"kind": "data", "data": 1}])), "message.parts[0].data"),
        (with("configuration", "blocking", json!(1)), "configuration.blocking"),
        (with("configuration", "historyLength", json!(-1)), "configuration.historyLength"),
        (
            with("configuration", "pushNotificationConfig", json!({})),
            "configuration.pushNotificationConfig.url",
        ),
        ((SET, json!({"taskId": "t"})), "pushNotificationConfig.url"),
        ((SET, json!({"pushNotificationConfig": {"url": "u"}})), "taskId"),
        ((LIST, json!({})), "id"),
        ((DELETE, json!({"id": "t"})), "pushNotificationConfigId"),
        (("tasks/get", json!({})), "id"),
    ] {
        let error = call(&accepting(), method, params).await["error"].take();
        assert_eq!(
            (&error["code"], &error["data"][1]["fieldViolations"][0]["field"]),
            (&json!(-32602), &json!(field))
        );
        let message = error["message"].as_str().unwrap();
        assert!(message.starts_with(field) && !message.contains("ROLE_"), "{message}");
    }
}

#[tokio::test]
async fn codes_that_came_later_are_not_used() {
    for kind in [ErrorKind::ExtensionSupportRequired, ErrorKind::VersionNotSupported] {
        let server = server(move |_, _| Err(Error::new(kind, "why")));
        assert_eq!(call(&server, "message/send", hello()).await["error"]["code"], -32600);
    }
}

#[tokio::test]
async fn a_newer_method_without_the_version_header_is_told_what_to_send() {
    let error = call(&accepting(), "SendMessage", json!({})).await["error"].take();
    assert_eq!(error["message"], "SendMessage is a method of A2A 1.0; send the header A2A-Version: 1.0");
    assert_eq!(call(&accepting(), "tasks/list", json!({})).await["error"]["code"], -32601);
}

#[tokio::test]
async fn the_client_says_that_there_is_no_listing_and_sends_nothing() {
    let agent = Scripted::new(offering(V0_3, false), []);
    let error = agent.client().list_tasks(ListTasks::default()).await.unwrap_err();
    assert_eq!(error.message(), "this interface speaks A2A 0.3, which has no ListTasks");
    assert!(agent.seen.lock().is_empty());
}

#[tokio::test]
async fn the_client_reads_what_older_servers_leave_out() {
    let task = json!({
        "id": "t", "history": null, "metadata": null,
        "status": {"state": "completed", "message": null, "timestamp": "2025-05-06T07:08:09.123456"},
        "artifacts": [{"name": null, "parts": [{"text": "hi", "metadata": null}]}],
    });
    let agent = Scripted::new(offering(("JSONRPC", "0.2.5"), false), [json_answer(200, &result(task))]);
    let task = agent.client().send_message(Message::user("hi")).await.unwrap().into_task().unwrap();
    assert_eq!(
        (task.output(), task.status.timestamp),
        (json!("hi"), of(json!("2025-05-06T07:08:09.123456Z")))
    );
    assert_eq!(agent.headers("a2a-version"), [""]);
}

#[tokio::test(start_paused = true)]
async fn the_client_leaves_at_a_final_event_though_the_connection_stays() {
    let last = result(json!({"taskId": "t", "status": {"state": "auth-required"}, "final": true}));
    let open =
        futures::stream::iter([Ok(format!("data: {last}\n\n").into())]).chain(futures::stream::pending());
    let agent = Scripted::new(offering(V0_3, false), [answer(200, "text/event-stream", body(open))]);
    let events = agent.client().subscribe("t".into()).await.unwrap().try_collect::<Vec<_>>();
    assert_eq!(
        tokio::time::timeout(std::time::Duration::from_secs(9), events).await.unwrap().unwrap().len(),
        1
    );
}
