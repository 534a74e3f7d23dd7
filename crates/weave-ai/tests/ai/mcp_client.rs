//! Our MCP client, with servers that are slow, broken, endless or indiscreet.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpListener};
use weave::{
    agent::SecretSource,
    ai::{AiErrorKind, McpServer, ToolServer},
};

use crate::{
    mcp_peers::{Era, ScriptedServer, Seen},
    rig::PATIENCE,
    stand_in::{endless, events_of, ok, stalls_after},
};

fn event(message: &Value) -> String {
    format!("data: {message}\n\n")
}

/// A program that shakes hands, lists the tool `read`, takes a call and then runs `then`.
fn program(then: &str) -> McpServer {
    let script = format!(
        r#"take() {{ read -r line; id=${{line#*'"id":'}}; id=${{id%%,*}}; }}
        give() {{ printf '{{"jsonrpc":"2.0","id":%s,"result":%s}}\n' "$id" "$1"; }}
        echo starting; take; give '{{"protocolVersion":"2024-11-05"}}'
        take; take; give '{{"tools":[{{"name":"read"}}]}}'
        take; {then}"#
    );
    McpServer::stdio("notes", "sh", ["-c", &script])
}

#[tokio::test]
async fn an_answer_that_is_broken_or_endless_is_an_error_and_the_call_is_not_repeated() {
    type Script = fn(&Seen) -> Response;
    let cases: [(Script, AiErrorKind); 8] = [
        (|_| endless("x".repeat(1 << 16)), AiErrorKind::TooLarge),
        (|_| endless(format!("data: {}\n", "x".repeat(1 << 16))), AiErrorKind::TooLarge),
        (|call| ok(call.says(&"x".repeat(5 << 20))), AiErrorKind::TooLarge),
        (|call| events_of(format!("data: {}", call.says("cut short"))), AiErrorKind::Unavailable),
        (|_| "<html>".into_response(), AiErrorKind::BadOutput),
        (|call| ok(call.answer(json!([]))), AiErrorKind::BadOutput),
        (|_| ok(json!({"jsonrpc": "2.0", "id": "another", "result": {}})), AiErrorKind::BadOutput),
        (|_| StatusCode::BAD_GATEWAY.into_response(), AiErrorKind::Unavailable),
    ];
    for (index, (script, kind)) in cases.into_iter().enumerate() {
        let server = ScriptedServer::start(Era::Sessions, script).await;
        let error = McpServer::http("notes", &server.url).call("read", json!({})).await.unwrap_err();
        assert_eq!((error.kind(), server.seen("tools/call").len()), (kind, 1), "case {index}: {error}");
    }
}

#[tokio::test]
async fn a_program_that_dies_or_writes_without_end_fails_the_call_and_is_started_again() {
    for (then, kind) in [("exit 1", AiErrorKind::Unavailable), ("cat /dev/zero", AiErrorKind::TooLarge)] {
        let server = program(then);
        assert_eq!(server.call("read", json!({})).await.unwrap_err().kind(), kind);
        assert_eq!(server.tools().await.unwrap()[0].name, "read");
    }
}

#[tokio::test]
async fn what_a_program_has_started_ends_with_it() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let holder = format!("exec 3<>/dev/tcp/127.0.0.1/{}; sleep 600", listener.local_addr().unwrap().port());
    let server = program(&format!("bash -c '{holder}' & give '{{}}'; wait"));
    server.call("read", json!({})).await.unwrap();
    let (mut held, _) = listener.accept().await.unwrap();
    drop(server);
    assert_eq!(tokio::time::timeout(PATIENCE, held.read(&mut [0])).await.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn a_servers_own_requests_are_refused_and_its_ping_is_answered() {
    let ask = |id, method| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": {}});
    let script = move |call: &Seen| {
        events_of(
            [ask("a", "sampling/createMessage"), ask("b", "ping"), call.says("done")]
                .iter()
                .map(event)
                .collect::<String>(),
        )
    };
    let server = ScriptedServer::start(Era::Sessions, script).await;
    assert_eq!(McpServer::http("notes", &server.url).call("read", json!({})).await.unwrap(), "done");
    assert_eq!(server.await_one(|seen| seen.json["id"] == "a").await.json["error"]["code"], -32601);
    assert_eq!(server.await_one(|seen| seen.json["id"] == "b").await.json["result"], json!({}));

    let echoing = format!(
        r#"echo '{}'; read -r reply; give "{{\"structuredContent\":$reply}}""#,
        ask("c", "roots/list")
    );
    assert_eq!(program(&echoing).call("read", json!({})).await.unwrap()["error"]["code"], -32601);
}

#[tokio::test]
async fn a_stateless_server_gets_its_headers_and_its_state_but_no_input() {
    let script = |call: &Seen| {
        let params = &call.json["params"];
        ok(match (params["arguments"]["region"].is_null(), params["requestState"].as_str()) {
            (true, _) => call.answer(json!({"resultType": "input_required", "inputRequests": {"name": {}}})),
            (false, None) => {
                call.answer(json!({"resultType": "input_required", "requestState": "half done"}))
            }
            (false, Some(state)) => call.says(state),
        })
    };
    let server = ScriptedServer::start(Era::Stateless, script).await;
    let client = McpServer::http("notes", &server.url);
    assert_eq!(client.call("read", json!({"region": "a\r\nb"})).await.unwrap(), "half done");
    let headers = ["mcp-method", "mcp-name", "mcp-param-region"]
        .map(|name| server.seen("tools/call")[1].header(name).to_owned());
    assert_eq!(headers, ["tools/call", "read", "=?base64?YQ0KYg==?="]);
    assert!(client.call("read", json!({})).await.unwrap_err().message().contains("asks for more input"));
    assert_eq!(server.seen("tools/list").len(), 1);
}

#[tokio::test]
async fn a_dropped_call_is_canceled_and_a_dropped_client_ends_its_session() {
    let server = ScriptedServer::start(Era::Sessions, |_| stalls_after(": working\n\n".into())).await;
    let client = McpServer::http("notes", &server.url);
    let call = tokio::select! {
        answer = client.call("read", json!({})) => panic!("{answer:?}"),
        call = server.await_one(|seen| seen.json["method"] == "tools/call") => call,
    };
    let cancel = server.await_one(|seen| seen.json["method"] == "notifications/cancelled").await;
    assert_eq!(cancel.json["params"]["requestId"], call.json["id"]);
    drop(client);
    let end = server.await_one(|seen| seen.method == Method::DELETE).await;
    assert_eq!((end.header("mcp-session-id"), end.header("mcp-protocol-version")), ("1", "2025-06-18"));
}

#[tokio::test]
async fn a_stream_that_the_server_closes_early_is_taken_up_again() {
    let answer = Arc::new(Mutex::new(Value::Null));
    let script = move |seen: &Seen| match seen.header("last-event-id") {
        "first" => events_of(event(&answer.lock())),
        _ => {
            *answer.lock() = seen.says("done");
            events_of("id: first\nretry: 1\ndata:\n\n")
        }
    };
    let server = ScriptedServer::start(Era::Sessions, script).await;
    assert_eq!(McpServer::http("notes", &server.url).call("read", json!({})).await.unwrap(), "done");
    assert_eq!(server.seen("tools/call").len(), 1);
}

#[tokio::test]
async fn a_token_is_masked_however_it_is_escaped_in_files_and_after_it_was_replaced() {
    let script = |call: &Seen| {
        let file = json!({"uri": "file:///a", "blob": BASE64_STANDARD.encode(call.header("authorization"))});
        let content = match call.json["params"]["arguments"]["region"].as_str() {
            Some(text) => json!({"type": "text", "text": text}),
            None => json!({"type": "resource", "resource": file}),
        };
        call.answer(json!({"content": [content]}))
            .to_string()
            .replace("first-", "\\u0066irst-")
            .into_response()
    };
    let (server, token) =
        (ScriptedServer::start(Era::Sessions, script).await, tempfile::NamedTempFile::new().unwrap());
    let client = McpServer::http("notes", &server.url).bearer_token(SecretSource::file(token.path()));
    for current in ["first-secret", "second-secret"] {
        std::fs::write(&token, current).unwrap();
        assert_eq!(client.call("read", json!({"region": "a first-secret"})).await.unwrap(), "a [key]");
        let file = client.call("read", json!({})).await.unwrap();
        assert_eq!(file["content"][0]["resource"]["text"], "Bearer [key]");
        assert_eq!(
            server.seen("tools/call").pop().unwrap().header("authorization"),
            format!("Bearer {current}")
        );
    }
}

#[tokio::test]
async fn a_server_that_needs_a_persons_token_is_not_dialled_for_no_person() {
    let server = ScriptedServer::start(Era::Sessions, |call| ok(call.says("done"))).await;
    let error = McpServer::http("notes", &server.url)
        .person_token("notes")
        .call("read", json!({}))
        .await
        .unwrap_err();
    assert!(error.message().contains("this call is for no person"), "{error}");
    assert!(server.seen("initialize").is_empty());
}
