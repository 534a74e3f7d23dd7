//! What is listed, and how calls go out.

use rmcp::{
    ClientLifecycleMode, ClientServiceExt,
    model::ProtocolVersion,
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use serde_json::from_value;

use super::*;

#[tokio::test]
async fn an_independent_client_lists_and_calls_in_both_revisions() {
    let egress = Egress::start().await;
    let Mcp { http, url, token, .. } = egress.client("ada", "/_mcp").await;
    let stateless = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for mode in [ClientLifecycleMode::Initialize, stateless] {
        let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str()).auth_header(&token);
        let transport = StreamableHttpClientTransport::with_client(http.clone(), settings);
        let client = ().serve_with_lifecycle(transport, mode).await.unwrap();
        let mut names: Vec<_> =
            client.list_all_tools().await.unwrap().into_iter().map(|it| it.name).collect();
        names.sort();
        let of_shop = ["shop__greet", "shop__refund", "shop__ship", "shop__slow", "shop__whoami"];
        assert_eq!(names, [&["notes__erase", "notes__read_page"][..], &of_shop].concat());
        let call = async |params| json!(client.call_tool(from_value(params).unwrap()).await.unwrap());
        assert_eq!(text(&call(json!({"name": "notes__read_page"})).await), "done");
        let seen = call(json!({"name": "shop__whoami"})).await;
        assert_eq!(seen["structuredContent"]["caller"], "spiffe://example.org/agent/guard");
    }
}

#[tokio::test]
async fn a_servers_tools_keep_their_names_and_results_at_its_own_path() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp/notes").await;
    assert_eq!(client.names().await, ["erase", "read.page"]);
    let listed = client.ask("tools/list", json!({})).await;
    assert!(listed["cacheScope"] == "private" && !listed.to_string().contains("x-mcp-header"), "{listed}");

    // A member of that name further down is not the result's own.
    for data in [json!({}), json!({"resultType": "mine"})] {
        let mut result = json!({"content": [], "structuredContent": data, "unknown": [1.5]});
        let answer = client.call("read.page", json!({"result": result})).await;
        result["resultType"] = "complete".into();
        assert_eq!(answer, result);
    }
    let other = Mcp { url: client.url.replace("notes", "files"), ..client };
    assert_eq!(other.request("tools/list", json!({})).send().await.unwrap().status(), 404);
}

#[tokio::test]
async fn a_whole_number_that_would_be_rounded_is_refused() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp/notes").await;
    for (number, is_refused) in
        [("18446744073709551616", true), ("18446744073709551615", false), ("1e30", false)]
    {
        let call = format!(
            r#"{{"name": "read.page", "arguments": {{"ids": [{number}], "note": "123456789012345678901"}}}}"#
        );
        let body = format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {call}}}"#);
        let request = client
            .http
            .post(&client.url)
            .bearer_auth(&client.token)
            .header("content-type", "application/json");
        let answer = request.body(body).send().await.unwrap().text().await.unwrap();
        assert_eq!(answer.contains("over 64 bits"), is_refused, "{answer}");
    }
}

#[tokio::test]
async fn a_call_that_is_refused_is_audited_and_reaches_nobody() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp").await;
    let closed = client.call("notes__read_page", json!({"page": "secrets"})).await;
    assert!(closed["isError"] == true && text(&closed).contains("that page is closed"), "{closed}");
    assert!(text(&client.call("notes__burn", json!({})).await).contains("denied"));
    assert!(text(&client.call("shop__slow", input("soon")).await).contains("do not fit"));
    assert_eq!(client.call("shop__books", json!({})).await["error"]["code"], -32602);

    let audited = egress.sidecar.audited("CallTool");
    let denied = audited.iter().filter(|it| it["decision"] == "deny" && it["listing"].is_null());
    assert_eq!(Vec::from_iter(denied.map(|it| &it["action"])), ["read.page", "burn", "slow", "shop__books"]);
    assert!(egress.notes.calls().is_empty() && egress.effects.lock().is_empty());
}

#[tokio::test]
async fn a_peer_is_called_under_the_tasks_chain_and_budget_with_no_ai_section() {
    let sidecar = Sidecar::start(POLICY, json!({"peers": peers()}), vec![shop(&Effects::default())]).await;
    let client = Mcp::new(format!("{}/_mcp", sidecar.egress), sidecar.task("ada", Some(100)).await.token);
    let request =
        client.request("tools/call", json!({"name": "shop__whoami"})).header("x-weave-budget", "20");
    let answer: Value = request.send().await.unwrap().json().await.unwrap();
    assert_eq!(answer["result"]["structuredContent"]["budget"], 20, "{answer}");
    let seen = client.call("shop__whoami", json!({})).await["structuredContent"].take();
    assert_eq!((&seen["chain"], &seen["budget"]), (&json!(["spiffe://example.org/agent/ada"]), &json!(40)));
}

#[tokio::test]
async fn an_agents_notes_become_progress() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp").await;
    let params = json!({"name": "shop__slow", "arguments": input(1), "_meta": {"progressToken": "p"}});
    let mut events = Events::of(client.request("tools/call", params)).await;
    let (mut notes, mut last) = (Vec::new(), 0.0);
    let answer = loop {
        let event = events.next().await;
        let Some(progress) = event["params"]["progress"].as_f64() else { break event };
        assert!(event["params"]["progressToken"] == "p" && progress > last, "{event}");
        notes.extend(event["params"]["message"].as_str().map(String::from));
        last = progress;
    };
    assert_eq!((notes, text(&answer["result"])), (vec!["one".into(), "two".into()], "done"));
}

#[tokio::test]
async fn a_peers_task_is_canceled_with_its_request_or_its_parent() {
    let egress = Egress::start().await;
    for way in ["closed", "notified", "parent"] {
        let task = egress.sidecar.task("ada", None).await;
        let mut client = Mcp::new(format!("{}/_mcp", egress.sidecar.egress), task.token);
        if way == "notified" {
            client = client.with_session().await;
        }
        let request = client.request("tools/call", json!({"name": "shop__slow", "arguments": input(1000)}));
        let calling = tokio::spawn(request.send());
        until_done(&egress.effects, "began").await;
        match way {
            "closed" => calling.abort(),
            "notified" => {
                let cancel = json!({"method": "notifications/cancelled", "params": {"requestId": 1}});
                // Another session's request of that ID is another request.
                let other = Mcp { session: None, ..client.clone() }.with_session().await;
                other.tell(cancel.clone()).await;
                assert!(other.ask("ping", json!({})).await == json!({}) && !calling.is_finished());
                client.tell(cancel).await;
            }
            _ => drop(egress.sidecar.client("ada").cancel_task(task.id).await.unwrap()),
        }
        until_done(&egress.effects, "stopped").await;
        egress.effects.lock().clear();
    }
}
