//! Payloads go, and the log still verifies.

use std::{
    fs,
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use serde_json::{Value, json};
use weave_authz::{
    AuditFaultKind, AuditFiles, AuditLevel, AuditLog, AuditQuery, AuditSettings, AuditVerifier, Direction,
    Enforcer, EraseError, Erasure, Mode, PolicyInput, RecordedDecision,
};

use super::{
    allowing,
    ledger::{Ledger, every, fill, key, rechain, verify, verify_with},
};
use crate::fixtures::{Recorder, agent, call};

fn keeping() -> AuditSettings {
    every(100).include_arguments(true)
}

fn task(id: &str) -> Erasure {
    Erasure::default().tasks([id])
}

async fn decide(log: &AuditLog, input: PolicyInput, arguments: Value) -> weave_authz::Permit {
    allowing(log.clone()).check(&input.with_arguments(arguments), AuditLevel::Info).await.unwrap()
}

/// As an agent does: a decision that names no task, and then an event that does.
async fn start(log: &AuditLog, task: &str, arguments: Value) {
    let permit = decide(log, call(), arguments).await;
    let details = json!({"task_id": task, "caller_id": agent("planner")});
    log.event_async("TASK_STARTED", AuditLevel::Info, &permit, &details).await.unwrap();
}

fn text(ledger: &Ledger) -> String {
    ledger.files().iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

/// A log whose first line is the start of `t1`, before and after that is erased.
async fn before_and_after() -> (Vec<String>, Vec<String>) {
    let ledger = Ledger::new();
    let log = ledger.open(keeping());
    start(&log, "t1", json!({"card": "secret \" é"})).await;
    log.checkpoint().unwrap();
    let before = ledger.lines();
    assert_eq!(log.erase(task("t1")).await.unwrap().records, 1);
    (before, ledger.lines())
}

fn kinds(lines: &[String]) -> Vec<AuditFaultKind> {
    verify(lines.join("\n")).faults.iter().map(|fault| fault.kind).collect()
}

#[tokio::test]
async fn a_tasks_payloads_go_from_every_file_and_no_others_do() {
    let ledger = Ledger::new();
    let log = ledger.open(keeping().max_file_bytes(3000));
    start(&log, "t1", json!("secret-start")).await;
    // A repeat of that send, and another task with the same input as a third.
    decide(&log, call(), json!("secret-start")).await;
    start(&log, "t2", json!("same")).await;
    start(&log, "t3", json!("same")).await;
    for _ in 0..5 {
        decide(&log, call().with_task("t1"), json!("secret-later")).await;
        decide(&log, call().with_task("t3"), json!("kept")).await;
    }
    let erased = log.erase(Erasure::default().tasks(["t1", "t2"])).await.unwrap();
    assert_eq!((erased.records, erased.left().len()), (8, 0));

    let (text, report) = (text(&ledger), ledger.verify());
    assert!(ledger.files().len() > 3 && !text.contains("secret"), "{text}");
    assert_eq!(["\"same\"", "\"kept\"", "\"salt\""].map(|word| text.matches(word).count()), [1, 5, 6]);
    assert_eq!((report.fault_count, report.erased, report.unfinished_erasures), (0, 8, 0), "{report:?}");
    assert_eq!(log.erase(task("t1")).await.unwrap().records, 0);
}

#[tokio::test]
async fn a_later_task_that_asked_about_a_call_loses_the_arguments_of_that_call() {
    let ledger = Ledger::new();
    let log = ledger.open(keeping());
    let outbound = |operation: &str, task: &str| {
        PolicyInput::new(Direction::Outbound, agent("planner"), agent("worker"), operation)
            .with_action("refund")
            .with_task(task)
    };
    decide(&log, outbound("SendMessage", "t1"), json!("secret")).await;
    decide(&log, outbound("GetTask", "t2"), json!("secret")).await;
    decide(&log, outbound("GetTask", "t2"), json!("kept")).await;
    assert_eq!(log.erase(task("t1")).await.unwrap().records, 2);
    assert!(!text(&ledger).contains("secret") && text(&ledger).contains("kept"));
}

#[tokio::test]
async fn an_origin_loses_its_calls_and_what_others_decided_on_its_tasks() {
    let ledger = Ledger::new();
    let log = ledger.open(keeping());
    start(&log, "t1", json!("secret")).await;
    decide(&log, call().with_task("t1").with_chain(vec![agent("approver")], None), json!("secret-1")).await;
    decide(&log, call(), json!("secret-with-no-task")).await;
    decide(&log, call().with_chain(vec![agent("other"), agent("planner")], None), json!("kept")).await;
    assert_eq!(log.erase(Erasure::default().origin(agent("planner"))).await.unwrap().records, 3);
    assert!(!text(&ledger).contains("secret") && text(&ledger).contains("kept"));
}

#[tokio::test]
async fn what_stays_tells_neither_a_payload_nor_its_length() {
    let ledger = Ledger::new();
    let log = ledger.open(keeping());
    for arguments in [json!(true), json!(true), json!(false)] {
        decide(&log, call().with_task("t1"), arguments).await;
    }
    log.erase(task("t1")).await.unwrap();
    let records = Vec::from_iter(ledger.lines()[..3].iter().map(|line| line.parse::<Value>().unwrap()));
    assert_ne!(records[0]["commitment"], records[1]["commitment"]);
    assert_eq!(records[0]["payload_bytes"], records[2]["payload_bytes"]);
    let decision: RecordedDecision = ledger.lines()[0].parse().unwrap();
    assert!(decision.are_arguments_erased() && decision.unknown() == ["input.arguments"]);
}

#[tokio::test]
async fn any_edit_of_a_payload_is_found() {
    let (before, after) = before_and_after().await;
    let (start, end) = (before[0].find(r#","erased""#).unwrap(), before[0].find(r#","log""#).unwrap());
    for (at, old) in before[0].char_indices().filter(|(at, _)| (start..end).contains(at)) {
        let mut lines = before.clone();
        lines[0].replace_range(at..at + old.len_utf8(), if old == '1' { "2" } else { "1" });
        assert!(!kinds(&lines).is_empty(), "{}", lines[0]);
    }
    // Nor does an erasure excuse another payload in its place.
    let mut lines = after;
    lines[0] = before[0].replace("secret", "forged");
    assert_eq!(kinds(&lines), [AuditFaultKind::Edited]);
}

#[tokio::test]
async fn only_a_signed_record_excuses_an_erased_payload() {
    let (before, after) = before_and_after().await;
    assert_eq!(kinds(&after), []);
    // With no record of it, and with one that no checkpoint covers.
    for length in [before.len(), after.len() - 1] {
        assert_eq!(kinds(&after[..length]), [AuditFaultKind::Erased]);
        let report = verify_with(AuditVerifier::new(&key()).allow_erased(true), after[..length].join("\n"));
        assert_eq!((report.fault_count, report.erased), (0, 1));
    }
}

#[tokio::test]
async fn wherever_a_crash_falls_the_log_verifies_and_erasing_again_finishes() {
    let (before, after) = before_and_after().await;
    let marked = before[0].replace(r#""erased":0"#, r#""erased":1"#);
    let (start, end) = (marked.find(r#","salt""#).unwrap(), marked.find("secret").unwrap());
    let mut states = vec![before[0].clone()];
    for at in (start..end).step_by(7) {
        states.push(format!("{}{}", &after[0][..at], &marked[at..]));
        states.push(format!("{}{}", &marked[..at + 1], &after[0][at + 1..]));
    }
    for state in states {
        let ledger = Ledger::new();
        fs::write(&ledger.path, format!("{state}\n{}\n", after[1..].join("\n"))).unwrap();
        let report = ledger.verify();
        assert_eq!((report.fault_count, report.unfinished_erasures), (0, 1), "{state}");
        assert_eq!(ledger.open(keeping()).erase(task("t1")).await.unwrap().records, 1);
        let report = ledger.verify();
        assert_eq!((report.fault_count, report.erased, report.unfinished_erasures), (0, 1, 0), "{state}");
        assert_eq!(ledger.lines()[0], after[0]);
    }
}

#[tokio::test]
async fn a_torn_line_loses_its_payload_and_a_damaged_one_is_reported() {
    let (before, _) = before_and_after().await;
    let torn = &before[0][..before[0].find("secret").unwrap() + 6];
    let ledger = Ledger::new();
    fs::write(&ledger.path, format!("{}\n{torn}", before.join("\n"))).unwrap();
    assert!(ledger.open(keeping()).erase(task("t1")).await.unwrap().left().is_empty());
    let report = ledger.verify();
    assert!(!text(&ledger).contains("secret") && report.is_intact() && report.torn_lines == 1, "{report:?}");

    fs::write(&ledger.path, before.join("\n").replace("secret", "longer secret")).unwrap();
    let erased = ledger.open(keeping()).erase(task("t1")).await.unwrap();
    assert_eq!((erased.records, erased.damaged_lines, erased.left().len()), (0, 1, 1));
}

#[tokio::test]
async fn another_writer_appends_and_rotates_throughout() {
    let ledger = Ledger::new();
    let log = ledger.open(keeping());
    for _ in 0..1200 {
        decide(&log, call().with_task("t1"), json!("secret")).await;
    }
    let (other, is_done) = (ledger.open(every(50).max_file_bytes(200_000)), Arc::new(AtomicBool::new(false)));
    let stop = is_done.clone();
    let writing = thread::spawn(move || {
        while !stop.load(SeqCst) {
            fill(&other, 5);
            thread::sleep(std::time::Duration::from_millis(1));
        }
        other.write_failures()
    });
    let erased = log.erase(task("t1")).await;
    is_done.store(true, SeqCst);
    assert_eq!((erased.unwrap().records, writing.join().unwrap()), (1200, 0));
    let report = ledger.verify();
    assert_eq!((report.fault_count, report.erased, report.chains), (0, 1200, 1), "{report:?}");
    assert!(!text(&ledger).contains("secret"));
}

#[tokio::test]
async fn a_file_that_is_rotated_after_it_was_listed_is_still_read() {
    let ledger = Ledger::new();
    let log = ledger.open(keeping().max_file_bytes(1000));
    decide(&log, call().with_task("t1"), json!(1)).await;
    let (mut files, mut query, mut found) = (AuditFiles::default(), AuditQuery::default(), 0);
    files.add(&ledger.path).unwrap();
    for _ in 0..3 {
        decide(&log, call(), json!(2)).await;
    }
    query.task = Some("t1".into());
    let searched = query.search(&files, |_| {
        found += 1;
        ControlFlow::<()>::Continue(())
    });
    assert!(searched.unwrap().is_continue() && ledger.files().len() > 1 && found == 1);
}

#[tokio::test]
async fn nothing_is_erased_that_cannot_be_signed_for_and_a_stream_is_called_so() {
    let ledger = Ledger::new();
    let unsigned = keeping().file(&ledger.path).unwrap();
    start(&unsigned, "t1", json!("secret")).await;
    assert!(matches!(unsigned.erase(task("t1")).await, Err(EraseError::Unaudited(_))));
    assert!(text(&ledger).contains("secret"));

    let recorder = Recorder::default();
    let erased = recorder.log().erase(task("t1")).await.unwrap();
    assert!(erased.is_stream && erased.left()[0].contains("stream"));
    assert_eq!(recorder.records()[0]["details"]["tasks"], json!(["t1"]));
}

#[tokio::test]
async fn arguments_of_format_1_stay_and_are_reported() {
    let ledger = Ledger::new();
    start(&AuditLog::file(&ledger.path).unwrap(), "t1", json!("secret")).await;
    let mut lines = ledger.lines();
    lines[0] = lines[0].replace(r#""withheld":["arguments"]"#, r#""arguments":"secret","withheld":[]"#);
    rechain(&mut lines);
    fs::write(&ledger.path, lines.join("\n") + "\n").unwrap();
    let erased = ledger.open(keeping()).erase(task("t1")).await.unwrap();
    assert_eq!((erased.records, erased.format_1_records), (0, 1));
    assert!(erased.left()[0].contains("audit.jsonl") && ledger.verify().is_intact());
}

#[cfg(feature = "rego")]
#[tokio::test]
async fn a_reason_is_a_payload_only_if_it_may_quote_one() {
    let policy = r#"package test
allow if input.arguments.amount < 10
reason := "the amount is small" if allow
deny_reason := sprintf("%s may not", [input.arguments.name])"#;
    let policy = Arc::new(weave_authz::Rego::builder().policy_source("test.rego", policy).load().unwrap());
    let ledger = Ledger::new();
    let log = ledger.open(every(100));
    let enforcer = Enforcer::new(policy.clone(), Mode::Strict, log.clone()).with_shadow(policy);
    for amount in [1, 100] {
        let input = call().with_task("t1").with_arguments(json!({"amount": amount, "name": "secret"}));
        assert_eq!(enforcer.check(&input, AuditLevel::Info).await.is_ok(), amount == 1);
    }
    crate::fixtures::eventually("the shadow has answered", async || ledger.lines().len() == 4).await;
    assert_eq!(text(&ledger).matches("secret may not").count(), 2);
    assert_eq!(log.erase(task("t1")).await.unwrap().records, 2);
    assert_eq!(["secret", "the amount is small"].map(|word| text(&ledger).matches(word).count()), [0, 2]);
}
