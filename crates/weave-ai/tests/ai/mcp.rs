//! MCP servers that misbehave, and the gateway's messages. The official SDK is tried in the interop tests.

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex},
    task::JoinHandle,
};
use weave::{
    agent::{Search, SecretSource},
    ai::{AiError, McpGateway, McpServer, ToolServer},
};

use crate::{
    mcp_server::{McpStandIn, error},
    rig::{OPEN, PATIENCE, Rig, eventually},
    stand_in::*,
    tools::ask,
};

#[tokio::test]
async fn a_server_that_does_not_start_or_is_forbidden_is_left_out() {
    let policy =
        "package test\nallow if input.callee_spiffe_id != \"spiffe://external.invalid/tools/banned\"\n";
    let (model, banned) = (StandIn::start([says("Done")]).await, StandIn::start([]).await);
    let servers = json!({
        "missing": {"command": ["no-such-program"]},
        "chatty": {"command": ["sh", "-c", "echo not json"]},
        "banned": {"url": banned.url()},
    });
    let section = model.section(json!({"mcp_servers": servers, "tools": {"capabilities": ["add"]}}));
    assert_eq!(Rig::under([policy, OPEN], section, ask).await.run().await["value"], "Done");
    assert_eq!((model.seen()[0].tool_names(), banned.seen().len()), (vec!["worker__add"], 0));
}

#[tokio::test]
async fn a_servers_error_does_not_give_its_token_away() {
    let server = StandIn::start([refuses(500, "the token very-secret is wrong")]).await;
    let tools = McpServer::http("files", server.url()).bearer_token(SecretSource::value("very-secret"));
    let error = tools.tools().await.unwrap_err();
    assert_eq!(server.seen()[0].headers["authorization"], "Bearer very-secret");
    assert!(!format!("{error:?} {tools:?}").contains("very-secret"), "{error:?}");
}

/// An MCP client of a gateway that offers the worker's capabilities to `ada`.
pub(crate) struct GatewayClient {
    requests: DuplexStream,
    answers: Lines<BufReader<DuplexStream>>,
    serving: JoinHandle<Result<(), AiError>>,
}

impl GatewayClient {
    pub(crate) async fn start(rig: &Rig) -> Self {
        let gateway = McpGateway::new(rig.cluster.caller("ada").unwrap());
        let ((requests, input), (output, answers)) = (duplex(1 << 16), duplex(1 << 16));
        let serving = tokio::spawn(gateway.search(Search::default().agent("worker")).serve(input, output));
        let mut client = Self { requests, answers: BufReader::new(answers).lines(), serving };
        let about = json!({"name": "test", "version": "1"});
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about});
        client.ask("initialize", hello).await;
        client
    }

    pub(crate) async fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).await;
        self.answers.next_line().await.unwrap().unwrap().parse().unwrap()
    }

    async fn send(&mut self, message: Value) {
        self.requests.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }
}

#[tokio::test]
async fn the_gateway_lists_and_calls_only_what_its_identity_may() {
    let rig = Rig::start(json!({}), ask).await;
    let mut client = GatewayClient::start(&rig).await;
    let listed = client.ask("tools/list", json!({})).await["result"]["tools"].to_string();
    assert!(
        listed.contains("worker__add") && !listed.contains("admin") && !listed.contains("asker"),
        "{listed}"
    );
    let mut call = async |name, arguments| client.call(name, arguments).await;
    assert_eq!(
        call("worker__add", json!({"a": 2, "b": 3})).await["result"]["structuredContent"],
        json!({"sum": 5})
    );
    assert_eq!(call("worker__shout", json!({"input": "hi"})).await["result"]["content"][0]["text"], "HI");
    assert_eq!(call("worker__add", json!({"a": 2})).await["result"]["isError"], true);
    assert_eq!(call("worker__admin", json!({})).await["error"]["code"], -32602);
    assert_eq!(*rig.effects.lock(), ["add 2 3"]);
    drop(client.requests);
    client.serving.await.unwrap().unwrap();
}

#[tokio::test]
async fn the_loop_and_the_gateway_give_every_artifact() {
    let (input, whole) = (json!({"input": "twice"}), json!([{"said": "twice"}, "TWICE"]));
    let model = StandIn::start([calls(&[("worker__shout", input.clone())]), says("Done")]).await;
    let rig = Rig::start(model.section(json!({})), ask).await;
    rig.run().await;
    assert_eq!(model.seen()[1].tool_results(), [json!({"result": whole})]);
    let answer = GatewayClient::start(&rig).await.call("worker__shout", input).await;
    assert_eq!(answer["result"]["content"][0]["text"], whole.to_string());
}

#[tokio::test]
async fn a_call_that_the_gateways_client_cancels_is_canceled_at_its_agent() {
    let rig = Rig::start(json!({}), ask).await;
    let mut client = GatewayClient::start(&rig).await;
    let params = json!({"name": "worker__meet", "arguments": {"input": "a"}});
    client.send(json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params})).await;
    let task = eventually(async || rig.effects.lock().first().cloned()).await;
    client
        .send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}))
        .await;
    let worker = rig.cluster.caller("ada").unwrap().client("worker").unwrap();
    let state = async || worker.get_task(weave::a2a::TaskId::from(task.clone())).await.unwrap().status.state;
    eventually(async || (state().await == weave::a2a::TaskState::Canceled).then_some(())).await;
}

#[tokio::test]
async fn the_gateway_refuses_a_line_that_is_too_long_and_reads_on() {
    let rig = Rig::start(json!({}), ask).await;
    let mut client = GatewayClient::start(&rig).await;
    let refused = client.call("worker__shout", json!({"input": "x".repeat(9 << 20)})).await;
    assert_eq!(refused["error"]["message"], "the message is over 4 MiB");
    assert_eq!(
        client.call("worker__shout", json!({"input": "hi"})).await["result"]["content"][0]["text"],
        "HI"
    );
}

#[tokio::test]
async fn the_gateway_needs_no_operation_but_a_plain_send() {
    let policy = r#"package test
allow if input.operation in {"SendMessage", "GetExtendedAgentCard"}
"#;
    let rig = Rig::under([OPEN, policy], json!({}), ask).await;
    let mut client = GatewayClient::start(&rig).await;
    for meta in [json!({}), json!({"progressToken": 1})] {
        let params = json!({"name": "worker__shout", "arguments": {"input": "hi"}, "_meta": meta});
        assert_eq!(client.ask("tools/call", params).await["result"]["content"][0]["text"], "HI");
    }
}

async fn notes() -> (McpStandIn, McpServer) {
    let server = McpStandIn::start(json!({"read": {"type": "object"}})).await;
    let client = McpServer::http("notes", &server.url);
    (server, client)
}

/// Nothing but the loop's own limit would end a request that waits for ever.
async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE / 3, work).await.expect("the request got no answer")
}

#[tokio::test]
async fn all_that_a_tool_gives_reaches_the_model() {
    let (_server, client) = notes().await;
    let call = async |result: Value| client.call("read", json!({"result": result})).await;
    let text = |text: &str| json!({"type": "text", "text": text});
    let content = json!([
        text("Found it"),
        {"type": "resource", "resource": {"uri": "file:///a.md", "text": "the page"}},
        {"type": "resource", "resource": {"uri": "file:///b.csv", "mimeType": "text/csv", "blob": "YSxi"}},
        {"type": "resource_link", "uri": "file:///c.md", "name": "c", "description": "the index"},
        {"type": "image", "mimeType": "image/png", "data": "/9j/"},
    ]);
    let expected =
        ["Found it", "file:///a.md", "the page", "a,b", "file:///c.md", "the index", "image/png", "pages"];
    let result = json!({"content": content, "structuredContent": {"pages": 3}});
    let told = call(result.clone()).await.unwrap().to_string();
    assert!(expected.iter().all(|it| told.contains(it)), "{told}");
    let mut failed = result;
    failed["isError"] = true.into();
    let told = call(failed).await.unwrap_err();
    assert!(expected.iter().all(|it| told.message().contains(it)), "{told}");

    // Text that only repeats the data is not said twice.
    let repeated = json!({"content": [text("{\"pages\": 3}")], "structuredContent": {"pages": 3}});
    assert_eq!(call(repeated).await.unwrap(), json!({"pages": 3}));
    assert_eq!(call(json!({"content": [text("a"), text("b")]})).await.unwrap(), "a\nb");
}

#[tokio::test]
async fn a_session_that_is_lost_with_400_is_opened_again_and_the_call_runs_once() {
    let (server, client) = notes().await;
    client.tools().await.unwrap();
    let bodies: [fn(&Value) -> Response; 4] = [
        |_| error(&Value::Null, -32000, "Bad Request: No valid session ID provided"),
        |_| error(&json!("server-error"), -32600, "Bad Request"),
        |id| error(id, -32000, "Server not initialized"),
        |_| "Invalid session".into_response(),
    ];
    for (index, body) in bodies.into_iter().enumerate() {
        server.lose_session(body);
        assert_eq!(in_time(client.tools()).await.unwrap().len(), 1);
        server.lose_session(body);
        assert_eq!(in_time(client.call("read", json!({}))).await.unwrap(), "done");
        assert_eq!(server.calls().len(), index + 1);
    }
    let failed = client.call("read", json!({"error": "the bank's session has expired"})).await.unwrap_err();
    assert_eq!((failed.message(), server.calls().len()), ("the bank's session has expired", 5));
}

#[tokio::test]
async fn a_server_that_speaks_only_2026_07_28_is_used_also_after_an_upgrade() {
    let (server, earlier) = notes().await;
    earlier.tools().await.unwrap();
    server.speak_only_2026();
    for client in [McpServer::http("notes", &server.url), earlier] {
        assert_eq!(in_time(client.tools()).await.unwrap()[0].name, "read");
        assert_eq!(in_time(client.call("read", json!({}))).await.unwrap(), "done");
    }
}
