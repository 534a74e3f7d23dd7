use serde_json::{Value, json};
use weave_a2a::*;

use crate::{dialects::*, fixtures::*};

const SEND: &str = r#"{"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}"#;

fn head(line: &str) -> http::request::Builder {
    let (method, uri) = line.split_once(' ').unwrap();
    http::Request::builder().method(method).uri(uri).header("a2a-version", "1.0")
}

fn request(line: &str, body: &str) -> http::Request<http_body_util::Full<bytes::Bytes>> {
    full(head(line).header("content-type", "application/json"), body.to_owned())
}

async fn understood(line: &str, body: &str) -> Request {
    let (server, seen) = recording();
    let (_, answer) = read(server.respond((), request(line, body)).await).await;
    seen.lock().pop().unwrap_or_else(|| panic!("{line}: {answer}"))
}

#[tokio::test]
async fn every_route_is_served_with_and_without_a_tenant() {
    for (line, body, operation) in [
        ("POST /message:send", SEND, "SendMessage"),
        ("POST /message:stream", SEND, "SendStreamingMessage"),
        ("GET /tasks", "", "ListTasks"),
        ("GET /tasks/t", "", "GetTask"),
        ("POST /tasks/t:cancel", "", "CancelTask"),
        ("POST /tasks/t:subscribe", "", "SubscribeToTask"),
        ("GET /tasks/t:subscribe", "", "SubscribeToTask"),
        ("POST /tasks/t/pushNotificationConfigs", r#"{"url": "u"}"#, "CreateTaskPushNotificationConfig"),
        ("GET /tasks/t/pushNotificationConfigs", "", "ListTaskPushNotificationConfigs"),
        ("GET /tasks/t/pushNotificationConfigs/p", "", "GetTaskPushNotificationConfig"),
        ("DELETE /tasks/t/pushNotificationConfigs/p", "", "DeleteTaskPushNotificationConfig"),
        ("GET /extendedAgentCard", "", "GetExtendedAgentCard"),
    ] {
        for (prefix, tenant) in [(" /", ""), (" /a%20b/", "a b")] {
            let request = understood(&line.replace(" /", prefix), body).await;
            assert_eq!(request.operation(), operation);
            assert_eq!(request.task_id().map(TaskId::as_str), line.contains("/tasks/").then_some("t"));
            assert!(format!("{request:?}").contains(&format!("tenant: {tenant:?}")), "{request:?}");
        }
    }
}

#[tokio::test]
async fn no_id_changes_the_route() {
    let (server, seen) = recording();
    let client = joined(REST, server);
    for id in [
        "tasks",
        "extendedAgentCard",
        "t:cancel",
        "t:subscribe",
        "t/pushNotificationConfigs",
        "a?b#c",
        "%2F",
        "é +",
    ] {
        for request in [
            Request::GetTask(TaskId::from(id).into()),
            Request::CancelTask(TaskId::from(id).into()),
            Request::DeletePushConfig(PushConfigName::new(id.into(), id)),
        ] {
            client.handle(Call::new(()), request.clone()).await.unwrap_err();
            assert_eq!(seen.lock().pop(), Some(request));
        }
    }
    for id in ["", ".", "..", "../x"] {
        assert_eq!(client.get_task(TaskId::from(id)).await.unwrap_err().field(), Some("id"));
    }
    assert!(seen.lock().is_empty());
}

#[tokio::test]
async fn the_path_outranks_the_body_and_the_query() {
    let cancel = understood("POST /blue/tasks/t:cancel", r#"{"id": "other", "tenant": "red"}"#).await;
    assert_eq!(cancel, Request::CancelTask(of(json!({"id": "t", "tenant": "blue"}))));
    assert_eq!(understood("GET /tasks/t?id=other", "").await, Request::GetTask(TaskId::from("t").into()));
}

#[tokio::test]
async fn a_query_is_read_in_either_spelling() {
    let list = Request::ListTasks(of(json!({"contextId": "c d", "pageSize": 2, "includeArtifacts": true})));
    assert_eq!(
        understood("GET /tasks?contextId=c+d&pageSize=2&includeArtifacts=true&status=", "").await,
        list
    );
    assert_eq!(
        understood("GET /tasks?context_id=c%20d&page_size=2&include_artifacts=true&x=y", "").await,
        list
    );
}

#[tokio::test]
async fn a_byte_order_mark_changes_nothing() {
    let marked = understood("POST /message:send", &format!("\u{feff}{SEND}\r\n")).await;
    assert_eq!(marked, understood("POST /message:send", SEND).await);
}

#[tokio::test]
async fn bad_requests_are_refused_before_the_handler() {
    let (server, seen) = recording();
    for (request, status, reason) in [
        (request("GET /nothing", ""), 404, "METHOD_NOT_FOUND"),
        (request("GET /tasks/", ""), 404, "METHOD_NOT_FOUND"),
        (request("GET /a/b/tasks", ""), 404, "METHOD_NOT_FOUND"),
        (request("GET /tasks/t:cancel", ""), 405, "METHOD_NOT_FOUND"),
        (request("PUT /tasks/t/pushNotificationConfigs/p", ""), 405, "METHOD_NOT_FOUND"),
        (request("GET /tasks/%FF", ""), 400, "INVALID_PARAMS"),
        (request("GET /tasks/a%0Ab", ""), 400, "INVALID_PARAMS"),
        (request("GET /tasks?pageSize=many", ""), 400, "INVALID_PARAMS"),
        (request("GET /tasks?pageSize=1&pageSize=2", ""), 400, "INVALID_PARAMS"),
        (request("GET /tasks?pageSize=1&page_size=2", ""), 400, "INVALID_PARAMS"),
        (request("GET /tasks?includeArtifacts=yes", ""), 400, "INVALID_PARAMS"),
        (request("POST /message:send", ""), 400, "INVALID_PARAMS"),
        (request("POST /message:send", "[]"), 400, "INVALID_REQUEST"),
        (request("POST /message:send", &format!("{SEND} x")), 400, "PARSE_ERROR"),
        (full(head("POST /message:send"), SEND), 415, "CONTENT_TYPE_NOT_SUPPORTED"),
        (
            full(head("POST /message:send").header("content-type", "text/plain"), "x"),
            415,
            "CONTENT_TYPE_NOT_SUPPORTED",
        ),
        (full(http::Request::get("/tasks"), ""), 400, "VERSION_NOT_SUPPORTED"),
        (full(http::Request::get("/tasks?A2A-Version=99.0"), ""), 400, "VERSION_NOT_SUPPORTED"),
    ] {
        let (got, answer) = read(server.respond((), request).await).await;
        let error = &answer["error"];
        assert_eq!(
            (got.as_u16(), &error["code"], &error["details"][0]["reason"]),
            (status, &json!(status), &json!(reason))
        );
    }
    assert!(seen.lock().is_empty());
    assert_eq!(server.respond((), request("GET /message:send", "")).await.headers()["allow"], "POST");
}

#[tokio::test]
async fn a_bare_cancel_needs_no_header_if_its_query_has_the_version() {
    let bare = full(http::Request::post("/tasks/t:cancel?A2A-Version=1.0"), "");
    let info = json!({
        "@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "TASK_NOT_FOUND", "domain": "a2a-protocol.org",
    });
    assert_eq!(
        read(recording().0.respond((), bare).await).await.1,
        json!({"error": {"code": 404, "status": "NOT_FOUND", "message": "task not found", "details": [info]}})
    );
}

#[tokio::test]
async fn the_a2a_media_type_is_only_for_those_who_ask() {
    for (accept, media_type) in [
        ("*/*", "application/json"),
        ("application/a2a+json;q=0, */*", "application/json"),
        ("text/html, application/a2a+json; q=0.9", "application/a2a+json"),
    ] {
        for line in ["GET /tasks", "GET /nothing"] {
            let response = accepting().respond((), full(head(line).header("accept", accept), "")).await;
            assert_eq!(response.headers()["content-type"], media_type);
        }
    }
}

#[tokio::test]
async fn events_are_bare_and_numbered_and_an_error_is_named() {
    let server =
        streaming(vec![Ok(status_event(4, TaskState::Working, None)), Err(Error::denied("no", "d"))]);
    let frames = frames(server.respond((), request("GET /tasks/t:subscribe", "")).await).await;
    assert_eq!((&*frames[0].0, &frames[0].1["statusUpdate"]["taskId"]), ("id: 4", &json!("t")));
    assert_eq!(
        (&*frames[1].0, &frames[1].1["error"]["status"]),
        ("event: error", &json!("PERMISSION_DENIED"))
    );
}

#[tokio::test]
async fn the_client_keeps_the_interfaces_path_query_and_tenant() {
    let mut card = offering(REST, false);
    card["supportedInterfaces"][0]["url"] = "https://agent.test/a2a/v1/?key=1".into();
    card["supportedInterfaces"][0]["tenant"] = "a/b".into();
    let agent = Scripted::new(card, [json_answer(200, "{}"), json_answer(204, "")]);
    agent.client().get_task(of::<GetTask>(json!({"id": "t:1", "historyLength": 2}))).await.unwrap();
    agent.client().delete_push_config(PushConfigName::new("t".into(), "p")).await.unwrap();
    let lines: Vec<_> =
        agent.seen.lock().iter().map(|(sent, _)| format!("{} {}", sent.method(), sent.uri())).collect();
    assert_eq!(
        lines,
        [
            "GET /a2a/v1/a%2Fb/tasks/t%3A1?key=1&historyLength=2",
            "DELETE /a2a/v1/a%2Fb/tasks/t/pushNotificationConfigs/p?key=1"
        ]
    );
}

#[tokio::test]
async fn the_client_goes_by_the_reason_and_then_by_the_status() {
    let info =
        json!([{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "TASK_NOT_CANCELABLE"}]);
    let refusal = |details: Value| json!({"error": {"message": "no", "details": details}}).to_string();
    for (status, body, kind) in [
        (409, refusal(info), ErrorKind::TaskNotCancelable),
        (400, refusal(Value::Null), ErrorKind::InvalidParams),
        (403, "<html>".into(), ErrorKind::PermissionDenied),
        (404, "<html>".into(), ErrorKind::InvalidAgentResponse),
    ] {
        let client = Scripted::new(offering(REST, false), [json_answer(status, &body)]).client();
        assert_eq!(client.cancel_task(TaskId::from("t")).await.unwrap_err().kind(), kind);
    }
}
