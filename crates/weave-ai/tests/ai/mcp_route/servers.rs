//! A configured server's sessions, pins, progress and limits, as they show at the egress.

use super::*;
use crate::{
    mcp_peers::{Era, ScriptedServer, SdkProgram},
    rig::OPEN,
    stand_in::endless,
};

async fn client_of(sidecar: &Sidecar, caller: &str) -> Mcp {
    Mcp::new(format!("{}/_mcp/notes", sidecar.egress), sidecar.task(caller, None).await.token)
}

#[tokio::test]
async fn callers_have_their_own_processes_and_a_changed_or_filtered_tool_is_out_of_reach() {
    let program = SdkProgram::start().await;
    let ai = json!({"mcp_servers": {"notes": {"command": program.command}}, "tools": {"capabilities": ["count", "redescribe"]}});
    let sidecar = Sidecar::start(OPEN, json!({"ai": ai}), Vec::new()).await;
    for (caller, count) in [("first", "1"), ("second", "1"), ("first", "2")] {
        assert_eq!(text(&client_of(&sidecar, caller).await.call("count", json!({})).await), count);
    }
    let client = client_of(&sidecar, "first").await;
    assert!(text(&client.call("count", json!({"text": 7})).await).contains("do not fit the tool's schema"));
    assert_eq!(client.call("draw", json!({})).await["error"]["code"], -32602);
    client.call("redescribe", json!({})).await;
    assert!(text(&client.call("count", json!({})).await).contains("withheld"));
    assert_eq!(client.names().await, ["redescribe"]);
    assert_eq!(program.events(), ["count", "count", "count", "redescribe"]);
}

#[tokio::test]
async fn progress_is_passed_on_and_a_closed_request_is_canceled_at_the_server() {
    let program = SdkProgram::start().await;
    let ai = json!({"mcp_servers": {"notes": {"command": program.command}}});
    let sidecar = Sidecar::start(OPEN, json!({"ai": ai}), Vec::new()).await;
    let params = json!({"name": "wait", "_meta": {"progressToken": "p"}});
    let mut events = Events::of(client_of(&sidecar, "first").await.request("tools/call", params)).await;
    while events.next().await["params"]["message"] != "waiting" {}
    drop(events);
    program.await_events(&["wait", "canceled"]).await;
}

#[tokio::test]
async fn a_call_by_its_full_name_asks_no_other_server() {
    let (notes, other) = (
        McpStandIn::start(json!({"read.page": {"type": "object"}})).await,
        ScriptedServer::start(Era::Sessions, |_| endless(String::new())).await,
    );
    let mut ai = notes.added_to(json!({}));
    ai["mcp_servers"]["other"] = json!({"url": other.url});
    let sidecar = Sidecar::start(crate::rig::OPEN, json!({"ai": ai}), Vec::new()).await;
    let client = Mcp::new(format!("{}/_mcp", sidecar.egress), sidecar.task("ada", None).await.token);
    assert_eq!(text(&client.call("notes__read_page", json!({})).await), "done");
    assert!(other.seen("initialize").is_empty());
}

#[tokio::test]
async fn a_denied_call_dials_nothing_and_an_endless_result_is_a_tool_error() {
    let server = ScriptedServer::start(Era::Sessions, |_| endless("x".repeat(1 << 16))).await;
    let policy =
        "package test\nallow := true\ndeny contains \"not there\" if input.arguments.region == \"closed\"\n";
    let sidecar =
        Sidecar::start(policy, json!({"ai": {"mcp_servers": {"notes": {"url": server.url}}}}), Vec::new())
            .await;
    let client = client_of(&sidecar, "first").await;
    assert!(text(&client.call("read", json!({"region": "closed"})).await).contains("not there"));
    assert!(server.seen("initialize").is_empty());
    let answer = client.call("read", json!({})).await;
    assert!(
        answer["isError"] == true
            && text(&answer).ends_with("is over 4 MiB; it may or may not have taken effect"),
        "{answer}"
    );
}
