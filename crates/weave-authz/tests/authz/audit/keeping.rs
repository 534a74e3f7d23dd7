//! Rotation, several writers, and what is owed after an outage.

use std::{fs, io, process::Command, sync::Arc, thread, time::Duration};

use serde_json::json;
use weave_authz::{AuditFaultKind::Removed, AuditLevel, AuditSettings, AuditVerifier};

use super::{
    allowing,
    ledger::{Ledger, every, fill, key, verify, verify_with},
};
use crate::fixtures::{Recorder, call, eventually};

#[test]
fn the_chain_runs_through_rotations_and_restarts_and_a_lost_file_shows() {
    let ledger = Ledger::new();
    for _ in 0..3 {
        fill(&ledger.open(every(100).max_file_bytes(4000)), 20);
    }
    let (files, report) = (ledger.files(), ledger.verify());
    assert!(files.len() > 4, "{files:?}");
    assert_eq!((report.fault_count, report.chains, report.uncovered), (0, 1, 0));
    let alone = verify_with(AuditVerifier::new(&key()).partial(true), fs::read(&files[2]).unwrap());
    assert!(alone.is_intact() && alone.earlier > 0 && alone.uncovered == 0, "{alone:?}");

    for (lost, faults) in [(2, 1), (0, 2)] {
        fs::remove_file(&files[lost]).unwrap();
        let kinds: Vec<_> = ledger.verify().faults.iter().map(|fault| fault.kind).collect();
        assert_eq!(kinds, vec![Removed; faults]);
    }
}

#[test]
fn only_the_files_that_retention_removed_may_be_missing() {
    let ledger = Ledger::new();
    fill(&ledger.open(every(100).max_file_bytes(4000).max_rotated_files(2)), 80);
    let (files, report) = (ledger.files(), ledger.verify());
    assert!(files.len() == 3 && report.is_intact() && report.earlier > 0, "{files:?} {report:?}");
    fs::remove_file(&files[0]).unwrap();
    assert_eq!(ledger.verify().faults[0].kind, Removed);
}

#[test]
fn writers_that_share_a_file_make_one_chain_and_each_signs_its_own() {
    let ledger = Ledger::new();
    let logs = [(); 3].map(|()| ledger.open(every(7).max_file_bytes(20_000)));
    logs.iter().for_each(|log| fill(log, 2));
    thread::scope(|scope| {
        for log in &logs {
            scope.spawn(|| fill(log, 98));
        }
    });
    logs.iter().for_each(|log| log.checkpoint().unwrap());
    let report = ledger.verify();
    assert_eq!((report.fault_count, report.chains, report.uncovered), (0, 1, 0), "{report:?}");
    let count = |file| fs::read_to_string(file).unwrap().matches(r#""TEST""#).count();
    assert_eq!(ledger.files().into_iter().map(count).sum::<usize>(), 300);
}

#[tokio::test]
async fn a_quiet_log_is_signed_at_intervals() {
    let ledger = Ledger::new();
    let log = ledger.open(every(100).checkpoint_interval(Duration::from_millis(10)));
    fill(&log, 1);
    eventually("it is signed", async || ledger.verify().checkpoints == 1).await;
}

#[tokio::test]
async fn after_an_outage_waiting_events_are_written_and_the_rest_counted() {
    let recorder = Recorder::default();
    let enforcer = allowing(recorder.log());
    recorder.set_broken(true);
    fill(enforcer.audit(), 1030);
    for _ in 0..3 {
        enforcer.check(&call(), AuditLevel::Info).await.unwrap_err();
    }
    recorder.set_broken(false);
    enforcer.audit().health().unwrap();
    let records = recorder.records();
    let [refusal, gap] = &records[1024..] else { panic!("{} records", records.len()) };
    assert_eq!([&refusal["outcome"], &gap["event_type"]], ["unaudited", "AUDIT_GAP"]);
    assert_eq!([&gap["details"]["refused_calls"], &gap["details"]["lost_events"]], [3, 6]);
}

#[tokio::test]
async fn a_pipe_that_nobody_reads_refuses_calls_until_it_drains() {
    let ledger = Ledger::new();
    assert!(Command::new("mkfifo").arg(&ledger.path).status().unwrap().success());
    let enforcer = allowing(ledger.open(every(1000)));
    let mut allowed = 0;
    while enforcer.check(&call(), AuditLevel::Info).await.is_ok() {
        allowed += 1;
        assert!(allowed < 100_000, "the pipe never filled");
    }
    assert!(enforcer.audit().health().unwrap_err().contains("blocked"));

    let mut pipe = fs::File::open(&ledger.path).unwrap();
    let reading = thread::spawn(move || io::read_to_string(&mut pipe).unwrap());
    eventually("it has drained", async || enforcer.audit().health().is_ok()).await;
    enforcer.check(&call(), AuditLevel::Info).await.unwrap();
    drop(enforcer);
    let log = reading.join().unwrap();
    let report = verify(&log);
    assert!(report.is_intact() && report.uncovered == 0 && log.contains("AUDIT_GAP"), "{report:?}");
}

#[tokio::test]
async fn arguments_are_kept_on_request_unless_they_are_long() {
    let recorder = Recorder::default();
    let enforcer = allowing(AuditSettings::default().include_arguments(true).sink(recorder.clone()));
    for text in ["short".to_owned(), "x".repeat(20_000)] {
        enforcer.check(&call().with_arguments(Arc::new(json!(text))), AuditLevel::Info).await.unwrap();
    }
    let kept: Vec<_> = recorder.records().iter().map(|it| json!([it["arguments"], it["withheld"]])).collect();
    assert_eq!(kept, [json!(["short", []]), json!([null, ["arguments"]])]);
}

#[tokio::test]
async fn a_file_is_synced_at_a_checkpoint_a_rotation_and_a_stop() {
    let ledger = Ledger::new();
    let log = ledger.open(every(5).checkpoint_interval(Duration::from_secs(3600)));
    fill(&log, 4);
    assert_eq!(log.records_synced(), 0);
    fill(&log, 1);
    eventually("the checkpoint is synced", async || log.records_synced() == 6).await;
    fill(&log, 1);
    log.checkpoint().unwrap();
    assert_eq!(log.records_synced(), 8);

    let unsigned = AuditSettings::default().max_file_bytes(1).file(&ledger.path).unwrap();
    fill(&unsigned, 1);
    // Records that share a write have no rotation between them.
    eventually("the first is written", async || unsigned.records_written() > 0).await;
    fill(&unsigned, 1);
    eventually("the rotation is synced", async || unsigned.records_synced() > 0).await;
}
