//! The audit file of a process whose disk fills up.
#![cfg(target_os = "linux")]

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};
use weave::{a2a::Message, agent::ExpectedSigner, authz::AuditVerifier};

use crate::{
    fleet::{Fleet, id},
    load::stored_tasks,
};

#[tokio::test]
async fn a_full_disk_refuses_calls_and_the_log_owns_up_to_them_afterwards() {
    let mut fleet = Fleet::default();
    // The limit is on files, so a store in memory leaves the audit log alone to fail.
    let mut agent = fleet.serve_with("worker", json!({"tasks": {"store": "memory"}})).await.unwrap();
    let client = fleet.balanced("alice", "worker", &[&agent]).await;
    let path = fleet.path(".weave/worker/audit.jsonl");
    let usual = getrlimit(Resource::Fsize);
    let limit = |current| prlimit(Some(agent.pid()), Resource::Fsize, Rlimit { current, ..usual }).unwrap();
    let echo = || client.send_message(Message::user("hello"));

    echo().await.unwrap();
    // Room for a part of a record.
    limit(Some(fs::metadata(&path).unwrap().len() + 100));
    for _ in 0..5 {
        let refusal = echo().await.unwrap_err();
        assert!(refusal.decision_id().is_some() && !refusal.to_string().contains(".jsonl"), "{refusal:?}");
    }
    limit(usual.current);
    echo().await.unwrap();
    assert_eq!(stored_tasks(&client).await, 2, "a refused call left a task");
    agent.stop().await;

    let log = fs::read_to_string(&path).unwrap();
    let mut records = log.lines().map(|line| line.parse::<Value>().unwrap());
    let gap = records.find(|record| record["event_type"] == "AUDIT_GAP").unwrap();
    assert_eq!([&gap["details"]["refused_calls"], &gap["details"]["lost_events"]], [5, 0]);
    let signer = ExpectedSigner::new(id("worker"), fleet.caller("bob").await.identity().bundles());
    let mut verifier = AuditVerifier::new(&signer);
    verifier.read("log", log.as_bytes()).unwrap();
    let report = verifier.finish();
    assert_eq!((report.fault_count, report.torn_lines, report.uncovered), (0, 0, 0), "{report:?}");
}
