//! MCP servers that misbehave, and the gateway's messages. The official SDK is tried in the interop tests.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, duplex};
use weave::{
    agent::SecretSource,
    ai::{McpGateway, McpServer, ToolServer},
};

use crate::{
    rig::{OPEN, Rig},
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

#[tokio::test]
async fn the_gateway_lists_and_calls_only_what_its_identity_may() {
    let rig = Rig::start(json!({}), ask).await;
    let gateway = McpGateway::new(rig.cluster.caller("ada").unwrap())
        .search(weave::agent::Search::default().agent("worker"));
    let ((mut to_gateway, input), (output, from_gateway)) = (duplex(1 << 16), duplex(1 << 16));
    let serving = tokio::spawn(gateway.serve(input, output));
    let mut lines = BufReader::new(from_gateway).lines();
    let mut ask = async |method: &str, params: Value| {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        to_gateway.write_all(format!("{request}\n").as_bytes()).await.unwrap();
        lines.next_line().await.unwrap().unwrap().parse::<Value>().unwrap()
    };
    let client = json!({"name": "test", "version": "1"});
    ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}))
        .await;

    let listed = ask("tools/list", json!({})).await["result"]["tools"].to_string();
    assert!(
        listed.contains("worker__add") && !listed.contains("admin") && !listed.contains("asker"),
        "{listed}"
    );
    let mut call =
        async |name, arguments| ask("tools/call", json!({"name": name, "arguments": arguments})).await;
    assert_eq!(
        call("worker__add", json!({"a": 2, "b": 3})).await["result"]["structuredContent"],
        json!({"sum": 5})
    );
    assert_eq!(call("worker__shout", json!({"input": "hi"})).await["result"]["content"][0]["text"], "HI");
    assert_eq!(call("worker__add", json!({"a": 2})).await["result"]["isError"], true);
    assert_eq!(call("worker__admin", json!({})).await["error"]["code"], -32602);
    assert_eq!(*rig.effects.lock(), ["add 2 3"]);
    drop(to_gateway);
    serving.await.unwrap().unwrap();
}
