use serde_json::{Value, json};
use weave_a2a::*;

use crate::fixtures::*;

fn send(changes: Value) -> Value {
    let mut message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]});
    message.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({"message": message})
}

async fn code_with(head: http::request::Builder) -> Value {
    let request = full(head, rpc("ListTasks", json!({})));
    read(accepting().respond((), request).await).await.1["error"]["code"].take()
}

#[tokio::test]
async fn a_result_carries_the_id_of_its_request() {
    for id in [json!(0), json!("a"), json!(u64::MAX)] {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "GetExtendedAgentCard"});
        assert_eq!(
            ask(&accepting(), request.to_string()).await.1,
            json!({"jsonrpc": "2.0", "id": id, "result": {}})
        );
    }
}

#[tokio::test]
async fn what_is_not_one_request_gets_the_generic_codes() {
    let cases: [(&[u8], i32, Value); 10] = [
        (b"", -32700, Value::Null),
        (br#"{"jsonrpc": "2.0", "id": 1"#, -32700, Value::Null),
        (b"{\"method\": \"\xff\"}", -32700, Value::Null),
        (br#"{"jsonrpc":"2.0","id":1,"method":"ListTasks"} x"#, -32700, Value::Null),
        (br#"[{"jsonrpc":"2.0","id":1,"method":"ListTasks"}]"#, -32600, Value::Null),
        (br#"{"jsonrpc":"2.0","method":"ListTasks"}"#, -32600, Value::Null),
        (br#"{"jsonrpc":"2.0","id":1,"method":"ListTasks","method":"GetTask"}"#, -32600, Value::Null),
        (br#"{"jsonrpc":"1.0","id":1,"method":"ListTasks"}"#, -32600, json!(1)),
        (br#"{"jsonrpc":"2.0","id":1,"method":5}"#, -32600, json!(1)),
        (br#"{"jsonrpc":"2.0","id":1,"method":"message/send"}"#, -32601, json!(1)),
    ];
    for (request, code, id) in cases {
        let (status, answer) = ask(&accepting(), request).await;
        assert_eq!(
            (status.as_u16(), &answer["error"]["code"], &answer["id"]),
            (200, &json!(code), &id),
            "{answer}"
        );
    }
}

#[tokio::test]
async fn deep_nesting_is_refused_wherever_it_is() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let in_data = rpc("SendMessage", send(json!({"parts": [{"data": "HERE"}]})));
    let in_metadata = rpc("SendMessage", send(json!({"metadata": {"a": "HERE"}})));
    for (template, depth, code) in [
        (&*in_data, 64, Value::Null),
        (&*in_data, 65, json!(-32602)),
        (&*in_data, 30_000, json!(-32602)),
        (&*in_metadata, 64, json!(-32602)),
        (r#"{"id": "HERE"}"#, 30_000, json!(-32700)),
        (r#""HERE""#, 30_000, json!(-32600)),
    ] {
        let (_, answer) = ask(&accepting(), template.replace(r#""HERE""#, &nested(depth))).await;
        assert_eq!(answer["error"]["code"], code, "{template} at {depth}");
    }
}

#[tokio::test]
async fn a_method_of_version_one_needs_that_version_whatever_its_patch_number() {
    let head = |uri| http::Request::post(uri).header("content-type", "application/json");
    for version in ["1.0", "1.0.1"] {
        assert_eq!(code_with(head("/").header("A2A-Version", version)).await, Value::Null);
    }
    for version in ["", "0.3", "1.1", "1", "99.0"] {
        assert_eq!(code_with(head("/").header("A2A-Version", version)).await, -32009);
    }
    assert_eq!(code_with(head("/")).await, -32009);
    assert_eq!(code_with(head("/?x=y&A2A-Version=1.0")).await, Value::Null);
}

#[tokio::test]
async fn the_content_type_must_be_json() {
    let head = || http::Request::post("/").header("a2a-version", "1.0");
    for accepted in ["Application/JSON; charset=utf-8", "application/a2a+json"] {
        assert_eq!(code_with(head().header("content-type", accepted)).await, Value::Null);
    }
    assert_eq!(code_with(head().header("content-type", "text/plain")).await, -32005);
    assert_eq!(code_with(head()).await, -32005);
}

#[tokio::test]
async fn invalid_parameters_name_their_field() {
    for (method, params, field) in [
        ("SendMessage", json!([]), "params"),
        ("SendMessage", json!({}), "message"),
        ("SendMessage", send(json!({"messageId": ""})), "message.messageId"),
        ("SendMessage", send(json!({"role": "user"})), "message.role"),
        ("SendMessage", send(json!({"role": "ROLE_AGENT"})), "message.role"),
        ("SendMessage", send(json!({"parts": []})), "message.parts"),
        ("SendMessage", send(json!({"parts": [{"text": "a"}, {"raw": "!"}]})), "message.parts[1]"),
        ("SendMessage", send(json!({"parts": [{"text": 1}]})), "message.parts[0].text"),
        ("SendStreamingMessage", send(json!({"contextId": "a\nb"})), "message.contextId"),
        ("GetTask", json!({}), "id"),
        ("GetTask", json!({"id": "t", "historyLength": -1}), "historyLength"),
        ("CancelTask", json!({"id": "t".repeat(257)}), "id"),
        ("ListTasks", json!({"pageSize": 0}), "pageSize"),
        ("ListTasks", json!({"pageSize": 101}), "pageSize"),
        ("ListTasks", json!({"status": "DONE"}), "status"),
        ("ListTasks", json!({"statusTimestampAfter": "today"}), "statusTimestampAfter"),
    ] {
        let error = ask(&accepting(), rpc(method, params)).await.1["error"].take();
        assert_eq!(error["code"], -32602, "{field}");
        assert_eq!(error["data"][1]["@type"], "type.googleapis.com/google.rpc.BadRequest");
        assert_eq!(error["data"][1]["fieldViolations"][0]["field"], field);
    }
}

#[tokio::test]
async fn headers_reach_the_handler_unless_they_are_invalid() {
    let server = server(|call, _| {
        assert_eq!((call.idempotency_key.as_deref(), call.last_event_id), (Some("k"), Some(12)));
        Ok(Response::Empty)
    });
    let head = post().header("Idempotency-Key", "k").header("Last-Event-ID", "12");
    let (_, answer) = read(server.respond((), full(head, rpc("ListTasks", json!({})))).await).await;
    assert_eq!(answer["result"], json!({}));
    assert_eq!(code_with(post().header("Last-Event-ID", "-1")).await, -32602);
    assert_eq!(code_with(post().header("Idempotency-Key", "k".repeat(257))).await, -32602);
}

#[tokio::test]
async fn a_denial_is_forbidden_with_its_decision_id_even_for_a_stream() {
    let server = server(|_, _| Err(Error::denied("not on the list", "d-1")));
    for method in ["SendMessage", "SendStreamingMessage"] {
        let (status, answer) = ask(&server, rpc(method, send(json!({})))).await;
        let info = json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": "PERMISSION_DENIED",
            "domain": "a2a-protocol.org",
            "metadata": {"decisionId": "d-1"},
        });
        assert_eq!(status, 403);
        assert_eq!(answer["error"], json!({"code": -32000, "message": "not on the list", "data": [info]}));
    }
}

#[tokio::test]
async fn errors_keep_their_code_status_and_kind_across_the_wire() {
    use ErrorKind::*;
    for (kind, code, status) in [
        (TaskNotFound, -32001, 200),
        (TaskNotCancelable, -32002, 200),
        (PushNotificationNotSupported, -32003, 200),
        (UnsupportedOperation, -32004, 200),
        (InvalidAgentResponse, -32006, 200),
        (Internal, -32603, 200),
        (Unauthenticated, -32000, 401),
        (Unavailable, -32603, 503),
    ] {
        let server = server(move |_, _| Err(Error::new(kind, "why")));
        let (got, answer) = ask(&server, rpc("ListTasks", json!({}))).await;
        assert_eq!((got.as_u16(), &answer["error"]["code"]), (status, &json!(code)));
        let agent = Scripted::new(card(false), [json_answer(status, &answer.to_string())]);
        let error = agent.client().list_tasks(ListTasks::default()).await.unwrap_err();
        assert_eq!((error.kind(), error.message()), (kind, "why"));
    }
}

#[tokio::test]
async fn the_card_needs_no_headers_and_other_routes_are_not_found() {
    let server = server(|_, _| Ok(Response::Card(AgentCard::default().into())));
    let (status, card) = read(server.respond((), full(http::Request::get(CARD_PATH), "")).await).await;
    assert_eq!((status.as_u16(), &card["skills"]), (200, &json!([])));
    assert_eq!(server.respond((), full(http::Request::get("/"), "")).await.status(), 404);
}
