//! What the official Python client does beyond the checks that all clients share.

use serde_json::json;

use crate::harness::{Caller, Process, chunks, output};

async fn python() -> Caller {
    Caller::over_mtls(Process::python("a2a_client.py"), "JSONRPC", None).await
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdk_reads_skills_and_mutual_tls_from_the_card() {
    let mut caller = python().await;
    let card = caller.call("GetAgentCard", json!({})).await;
    assert!(card["skills"].as_array().unwrap().iter().any(|skill| skill["id"] == "echo"), "{card}");
    let mut schemes = card["securitySchemes"].as_object().unwrap().values();
    assert!(schemes.any(|scheme| scheme["mtlsSecurityScheme"].is_object()), "{card}");
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdks_doubles_fit_integer_inputs_only_when_whole() {
    let mut caller = python().await;
    let input = json!({"data": {"a": 5_000_000_000_i64, "b": -2}});
    assert_eq!(output(&caller.send("add", input.clone()).await)["data"], json!({"sum": 4_999_999_998.0}));
    let events = caller.stream("add", input).await;
    assert_eq!(chunks(&events)[0]["artifact"]["parts"][0]["data"], json!({"sum": 4_999_999_998.0}));

    let fraction = caller.message("add", json!({"data": {"a": 1.5, "b": 2}}));
    let error = caller.attempt("SendMessage", fraction).await.unwrap_err();
    assert_eq!(error["type"], "InvalidParamsError", "{error}");
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdk_pages_through_tasks_newest_first() {
    let mut caller = python().await;
    let older = caller.send("echo", json!({"text": "older"})).await;
    let newer = caller.send("echo", json!({"text": "newer"})).await;

    let first = caller.call("ListTasks", json!({"pageSize": 1})).await;
    let second = caller.call("ListTasks", json!({"pageSize": 1, "pageToken": first["nextPageToken"]})).await;
    assert_eq!([&first["tasks"][0]["id"], &second["tasks"][0]["id"]], [&newer["id"], &older["id"]]);
    assert_eq!((&first["totalSize"], second.get("nextPageToken")), (&json!(2), None));
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn a_denial_reaches_the_sdk_with_its_reason_and_makes_no_task() {
    let mut caller = python().await;
    for method in ["SendMessage", "SendStreamingMessage"] {
        let params = caller.message("whoami", json!({"data": {}}));
        let refusal = caller.attempt(method, params).await.unwrap_err();
        let error = &refusal["body"]["error"];
        assert_eq!((&refusal["status"], &error["code"]), (&json!(403), &json!(-32000)), "{refusal}");
        assert!(error["message"].as_str().unwrap().contains("whoami is closed"), "{error}");
        assert!(error["data"][0]["metadata"]["decisionId"].is_string(), "{error}");
    }
    assert_eq!(caller.call("ListTasks", json!({})).await.get("tasks"), None);
}
