use std::{collections::HashSet, fs, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    time::{sleep, timeout},
};

use crate::fixture::{PATIENCE, is_running, run, weave};

#[tokio::test]
async fn it_tells_each_outcome_and_leaves_no_file() {
    let dir = TempDir::new().unwrap();
    let ran = run(weave(&["demo"]).current_dir(dir.path()).env("TMPDIR", dir.path())).await.exits(0);
    let mut rest = ran.stdout.as_str();
    for told in [
        r#"{"sum":5}"#,
        "may only add",
        "decision",
        "must not leave",
        "refused the handshake",
        "audit logs",
        "ALLOWED  \"The printer is jammed.\"",
        "must be known to hold no PII",
        "lacks the capability openai_infer",
    ] {
        rest = rest.split_once(told).unwrap_or_else(|| panic!("no {told:?} in {}", ran.stdout)).1;
    }
    assert_eq!(ran.stderr, "");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn ambient_settings_change_nothing_and_decisions_match_the_audit_logs() {
    let dir = TempDir::with_prefix("too-long-for-a-socket-".repeat(6)).unwrap();
    let mut command = weave(&["demo", "--json"]);
    command.env("TMPDIR", dir.path()).envs([
        ("A2A_VALIDATION_MODE", "disabled"),
        ("WEAVE_AGENT__NAME", "other"),
        ("WEAVE_CONFIG", "absent.yaml"),
        ("SPIFFE_ENDPOINT_SOCKET", "nonsense"),
    ]);
    let report = run(&mut command).await.exits(0).json();
    let calls = report["calls"].as_array().unwrap();
    let outcomes: Vec<_> = calls.iter().map(|call| call["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["allowed", "denied_by_callee", "denied_by_caller", "refused_at_handshake"]);

    let processes: HashSet<_> =
        calls.iter().chain([&report["worker"]]).map(|one| one["pid"].as_u64()).collect();
    assert_eq!(processes.len(), 5);
    let audit = &report["audit"];
    assert_eq!(audit["worker"].as_array().unwrap().len(), 2);
    assert_eq!(audit["worker"][1]["decision_id"], calls[1]["error"]["decision_id"]);
    assert_eq!(audit["planner"][2]["decision_id"], calls[2]["error"]["decision_id"]);

    for (index, last) in ["allow", "deny", "deny"].into_iter().enumerate() {
        let records = report["handoffs"][index]["audit"].as_array().unwrap();
        let decided: Vec<_> = records.iter().map(|record| [&record["action"], &record["decision"]]).collect();
        assert_eq!(decided, [["delegate", "allow"], ["openai_infer", last]]);
    }
}

#[test]
fn its_guardrails_are_the_ones_in_policies() {
    let shipped = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../policies/llm_guard.rego"));
    assert_eq!(include_str!("../../src/demo/files/llm_guard.rego"), shipped.unwrap());
}

#[tokio::test]
async fn the_worker_ends_when_the_demo_is_killed() {
    let dir = TempDir::new().unwrap();
    let (mut demo, worker) = under_way(&dir).await;
    demo.kill().await.unwrap();
    until_gone(worker).await;
}

#[tokio::test]
async fn ctrl_c_leaves_no_worker_and_no_file() {
    let dir = TempDir::new().unwrap();
    let (mut demo, worker) = under_way(&dir).await;
    kill_process(Pid::from_raw(demo.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    assert!(demo.wait().await.unwrap().code().is_some());
    until_gone(worker).await;
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

/// A running demo, and the process ID of its worker.
async fn under_way(dir: &TempDir) -> (Child, u32) {
    let mut demo = weave(&["demo"]).env("TMPDIR", dir.path()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    loop {
        let line = lines.next_line().await.unwrap().unwrap();
        if let Some((_, pid)) = line.split_once("(pid ") {
            return (demo, pid.trim_end_matches(')').parse().unwrap());
        }
    }
}

async fn until_gone(pid: u32) {
    let gone = async {
        while is_running(pid) {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, gone).await.unwrap();
}
