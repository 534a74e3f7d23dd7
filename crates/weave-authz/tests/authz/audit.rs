mod erasing;
mod keeping;
mod ledger;
mod tampering;

use std::{collections::HashSet, fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use serde_json::{Value, json};
use weave_authz::{AllowAll, AuditLevel, AuditLog, Enforcer, Mode, RefusalKind};

use crate::fixtures::{Recorder, agent, call, eventually};

fn allowing(audit: AuditLog) -> Enforcer {
    Enforcer::new(Arc::new(AllowAll), Mode::Strict, audit)
}

fn records(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn the_record_is_in_a_private_file_before_the_permit_and_holds_no_payload() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("new/dir/audit.jsonl");
    let input = call()
        .with_action("two\nlines")
        .with_message("secret")
        .with_arguments(Arc::new(json!("secret")))
        .with_chain(vec![agent("origin")], None);
    let permit = allowing(AuditLog::file(&path).unwrap()).check(&input, AuditLevel::Warning).await.unwrap();

    let [record] = &records(&path)[..] else { panic!("not one record") };
    record["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let expected = json!({
        "version": 1, "event_type": "AUTH_CHECK", "timestamp": record["timestamp"], "level": "warning",
        "decision_id": permit.decision_id(), "direction": "inbound", "operation": "SendMessage",
        "action": "two\nlines", "caller_id": agent("planner"), "callee_id": agent("worker"),
        "chain": [agent("origin")], "chain_attested_by": null,
        "source_agent": {"name": agent("planner"), "capabilities": []},
        "target_agent": {"name": agent("worker"), "capabilities": []},
        "capabilities": [], "trust": null, "resource": "", "withheld": ["arguments", "communication"],
        "decided_by": "policy", "decision": "allow", "outcome": "allow",
        "reason": permit.reason(), "mode": "strict", "policy_revision": null,
        "duration": record["duration"].as_f64().unwrap(), "trace_id": null, "span_id": null,
        "log": record["log"], "seq": 1, "prev": "0".repeat(64), "hash": record["hash"],
    });
    assert_eq!(record, &expected);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_torn_last_line_is_kept_apart_from_the_next_record() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("audit.jsonl");
    fs::write(&path, "{\"torn").unwrap();
    for _ in 0..2 {
        allowing(AuditLog::file(&path).unwrap()).check(&call(), AuditLevel::Info).await.unwrap();
    }
    let text = fs::read_to_string(&path).unwrap();
    let parses: Vec<_> = text.lines().map(|line| serde_json::from_str::<Value>(line).is_ok()).collect();
    assert_eq!(parses, [false, true, true]);
}

#[tokio::test]
async fn a_rotated_file_is_followed_and_no_record_is_lost() {
    let dir = tempfile::tempdir().unwrap();
    let (path, rotated) = (dir.path().join("audit.jsonl"), dir.path().join("audit.1"));
    let enforcer = allowing(AuditLog::file(&path).unwrap());
    fs::rename(&path, &rotated).unwrap();
    fs::write(&path, "").unwrap();
    let mut decisions = 0;
    eventually("the new file is used", async || {
        enforcer.check(&call(), AuditLevel::Info).await.unwrap();
        decisions += 1;
        !records(&path).is_empty()
    })
    .await;
    assert_eq!(records(&path).len() + records(&rotated).len(), decisions);
}

#[tokio::test]
async fn a_file_that_cannot_be_reopened_refuses_calls_until_it_can() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("audit.jsonl");
    let enforcer = allowing(AuditLog::file(&path).unwrap());
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    eventually("calls are refused", async || enforcer.check(&call(), AuditLevel::Info).await.is_err()).await;
    assert!(enforcer.audit().health().unwrap_err().contains("audit.jsonl"));
    assert!(AuditLog::file(&path).is_err());

    fs::remove_dir(&path).unwrap();
    let permit = enforcer.check(&call(), AuditLevel::Info).await.unwrap();
    assert_eq!(records(&path).last().unwrap()["decision_id"], permit.decision_id());
    assert_eq!(enforcer.audit().health(), Ok(()));
}

#[tokio::test]
async fn no_mode_passes_an_unaudited_call_and_health_returns_without_one() {
    for mode in [Mode::Strict, Mode::Permissive, Mode::Disabled] {
        let recorder = Recorder::default();
        let enforcer = Enforcer::new(Arc::new(AllowAll), mode, recorder.log());
        recorder.set_broken(true);
        let refusal = enforcer.check(&call(), AuditLevel::Debug).await.unwrap_err();
        assert_eq!(refusal.kind(), RefusalKind::Unaudited);
        assert!(!refusal.reason().contains("disk full") && refusal.detail().unwrap().contains("disk full"));
        assert!(enforcer.audit().health().is_err());

        recorder.set_broken(false);
        assert_eq!([enforcer.audit().health(), enforcer.audit().health()], [Ok(()), Ok(())]);
        let [record, gap] = &recorder.records()[..] else { panic!("not two records") };
        assert_eq!(gap["details"]["refused_calls"], 1);
        assert_eq!(record["decision_id"], refusal.decision_id());
        assert_eq!((&record["decision"], &record["outcome"]), (&json!("deny"), &json!("unaudited")));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn concurrent_decisions_get_whole_lines_and_distinct_ids() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("audit.jsonl");
    let enforcer = allowing(AuditLog::file(&path).unwrap());
    let mut calls = tokio::task::JoinSet::new();
    for enforcer in vec![enforcer; 500] {
        calls.spawn(async move { enforcer.check(&call(), AuditLevel::Info).await.unwrap() });
    }
    calls.join_all().await;
    let ids: HashSet<_> = records(&path).iter().map(|record| record["decision_id"].to_string()).collect();
    assert_eq!(ids.len(), 500);
}

/// The runtime has one thread, so the lock is given up only if the waiting calls leave that thread free.
#[tokio::test]
async fn calls_wait_for_another_writers_lock_without_holding_up_the_runtime() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("audit.jsonl");
    let enforcer = allowing(AuditLog::file(&path).unwrap());
    let other_writer = fs::File::open(&path).unwrap();
    other_writer.lock().unwrap();

    let mut calls = tokio::task::JoinSet::new();
    for enforcer in vec![enforcer; 20] {
        calls.spawn(async move { enforcer.check(&call(), AuditLevel::Info).await.is_ok() });
    }
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    assert!(calls.try_join_next().is_none() && records(&path).is_empty());
    other_writer.unlock().unwrap();
    assert_eq!(calls.join_all().await, [true; 20]);
    assert_eq!(records(&path).len(), 20);
}

#[tokio::test]
async fn an_event_is_written_or_refused_by_the_time_that_it_returns() {
    let recorder = Recorder::default();
    let enforcer = allowing(recorder.log());
    let permit = enforcer.check(&call(), AuditLevel::Info).await.unwrap();
    let event = || enforcer.audit().event("PAYOUT", AuditLevel::Info, &permit, &json!({}));
    event().unwrap();
    assert_eq!(recorder.records()[1]["decision_id"], permit.decision_id());
    recorder.set_broken(true);
    assert_eq!(event().unwrap_err().kind(), RefusalKind::Unaudited);
}
