//! Work that outlasts a token.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Office, now, send};

/// The ID and the data of each event.
fn events(stream: &str) -> Vec<(Option<&str>, Value)> {
    let event = |text| {
        let field = |name| str::lines(text).find_map(|line| line.strip_prefix(name)).map(str::trim);
        Some((field("id:"), serde_json::from_str(field("data:")?).unwrap()))
    };
    stream.split("\n\n").filter_map(event).collect()
}

#[tokio::test]
async fn a_stream_ends_with_its_token_and_resumes_with_a_new_one() {
    let office = Office::new().await;
    let brief = office.token_with("at+jwt", "support-1", json!({"exp": now() + 4}));
    let stream =
        office.post(&brief, "SendStreamingMessage", send("ask", json!({}))).await.text().await.unwrap();
    let mut seen = events(&stream);
    assert!(seen.pop().unwrap().1["error"].to_string().contains("UNAUTHENTICATED"), "{stream}");
    assert!(stream.contains("TASK_STATE_AUTH_REQUIRED"), "{stream}");
    assert_eq!(office.status(&brief).await, 401);

    let approver = office.issuer.token("finance-1");
    let request = office.rpc(&approver, "ListApprovals", json!({})).await["result"]["approvals"][0].clone();
    assert_eq!(request["user"]["subject"], "support-1");
    office.rpc(&approver, "DecideApproval", json!({"id": request["id"], "decision": "approved"})).await;

    let subscribe = office.request("SubscribeToTask", json!({"id": seen[0].1["result"]["task"]["id"]}));
    let subscribe = subscribe.header("last-event-id", seen.last().unwrap().0.unwrap());
    let rest =
        subscribe.bearer_auth(office.issuer.token("support-1")).send().await.unwrap().text().await.unwrap();
    assert!(
        rest.contains("approved") && rest.contains("TASK_STATE_COMPLETED") && !rest.contains("asking"),
        "{rest}"
    );
}

#[tokio::test]
async fn a_chain_that_expired_is_renewed_when_its_person_returns_and_by_nobody_else() {
    let office = Office::new().await;
    let brief = office.token_with("at+jwt", "support-1", json!({"exp": now() + 4}));
    let mut relay = send("relay", json!({"after": 4000}));
    relay["configuration"] = json!({"returnImmediately": true});
    let task = office.rpc(&brief, "SendMessage", relay).await["result"]["task"]["id"].clone();
    tokio::time::sleep(Duration::from_secs(5)).await;

    let other = office.rpc(&office.issuer.token("finance-1"), "GetTask", json!({"id": task})).await;
    assert!(other["error"].to_string().contains("TASK_NOT_FOUND"));
    assert!(office.site.audit_records("back/audit.jsonl").is_empty());

    let moved = office.token_with("at+jwt", "support-1", json!({"groups": ["sales"]}));
    let output = loop {
        let task = office.rpc(&moved, "GetTask", json!({"id": task})).await["result"].clone();
        match task["status"]["state"].as_str().unwrap() {
            "TASK_STATE_COMPLETED" => break task["artifacts"][0]["parts"][0]["data"].clone(),
            "TASK_STATE_WORKING" | "TASK_STATE_AUTH_REQUIRED" => {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            _ => panic!("{task}"),
        }
    };
    assert_eq!(
        (&output["user"]["subject"], &output["user"]["groups"]),
        (&json!("support-1"), &json!(["sales"]))
    );
}
