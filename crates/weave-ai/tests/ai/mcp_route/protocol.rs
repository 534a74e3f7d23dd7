//! Messages and headers that are wrong.

use super::*;

async fn refusal(request: RequestBuilder) -> (u16, i64) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    (status, response.json::<Value>().await.unwrap()["error"]["code"].as_i64().unwrap())
}

#[tokio::test]
async fn a_call_is_made_only_if_its_headers_agree_with_its_body() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp/notes").await;
    let with = |name: &'static str, values: &[&str]| {
        let mut request = client.request("tools/call", json!({"name": "read.page"})).build().unwrap();
        request.headers_mut().remove(name);
        let request = RequestBuilder::from_parts(client.http.clone(), request);
        values.iter().fold(request, |request, value| request.header(name, *value))
    };
    let wrong: [(_, &[&str]); 7] = [
        ("mcp-name", &["burn"]),
        ("mcp-name", &["read.page", "burn"]),
        ("mcp-name", &[]),
        ("mcp-method", &["tools/list"]),
        ("mcp-method", &[]),
        ("mcp-protocol-version", &["2025-11-25"]),
        ("mcp-protocol-version", &[]),
    ];
    for (name, values) in wrong {
        assert_eq!(refusal(with(name, values)).await, (400, -32020), "{name} {values:?}");
    }
    assert_eq!(refusal(with("content-type", &["text/plain"])).await.0, 415);
    assert_eq!(refusal(with("origin", &["http://pages.example"])).await.0, 403);
    assert_eq!(refusal(with("authorization", &[])).await.0, 403);
    let in_session = client.clone().with_session().await;
    let renamed = in_session.request("tools/call", json!({"name": "read.page"})).header("mcp-name", "burn");
    assert_eq!(refusal(renamed).await, (400, -32020));
    assert!(egress.notes.calls().is_empty());

    let encoded = with("mcp-name", &["=?base64?cmVhZC5wYWdl?="]).send().await.unwrap();
    assert_eq!(encoded.headers()["content-type"], "application/json");
    assert_eq!(egress.notes.calls().len(), 1);
}

#[tokio::test]
async fn a_message_that_is_malformed_or_too_large_gets_a_clear_error() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp/notes").await;
    let send = |body: String| client.post().header("content-type", "application/json").body(body);
    let call =
        |params: &str| format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
    let cases = [
        ("{".into(), (400, -32700)),
        (format!("[{}]", call("{}")), (400, -32600)),
        (r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"read.page"}}"#.into(), (400, -32600)),
        (format!(r#"{{"jsonrpc":"2.0","id":"{}","method":"ping"}}"#, "x".repeat(300)), (400, -32600)),
        (call(r#"{"name":"read.page","name":"burn"}"#), (400, -32602)),
        (call(r#"{"name":"read.page","arguments":[]}"#), (400, -32602)),
        (call(r#"{"_meta":{"io.modelcontextprotocol/protocolVersion":"2099-01-01"}}"#), (400, -32022)),
        (call("{}"), (200, -32602)),
        (
            call(&json!({"name": "read.page", "arguments": {"page": "x".repeat(4 << 20)}}).to_string()),
            (413, -32600),
        ),
    ];
    for (body, expected) in cases {
        let shown: String = body.chars().take(120).collect();
        assert_eq!(refusal(send(body)).await, expected, "{shown}");
    }
    assert_eq!(refusal(client.request("resources/list", json!({}))).await, (404, -32601));
    assert_eq!(refusal(client.request("tasks/get", json!({"taskId": "1"}))).await, (400, -32021));
    assert_eq!(refusal(client.http.get(&client.url).bearer_auth(&client.token)).await.0, 405);
    assert!(egress.notes.calls().is_empty());
}

#[tokio::test]
async fn a_handshake_keeps_an_older_revision_and_offers_ours_for_an_unknown_one() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp").await.with_session().await;
    for (offered, agreed) in
        [("2025-03-26", "2025-03-26"), ("2025-06-18", "2025-06-18"), ("2099", "2025-11-25")]
    {
        let answer = client.ask("initialize", json!({"protocolVersion": offered, "capabilities": {}})).await;
        assert_eq!(answer["protocolVersion"], agreed);
        assert_eq!(answer["capabilities"]["tasks"].is_object(), agreed == "2025-11-25");
    }
}
