use std::{fs, path::Path};

use serde_json::json;
use weave::a2a::TRACE_ID_EXTENSION;

use crate::{
    approvals::review,
    fixture::{PLANNER, World},
};

/// Whether any file in or under `folder` holds `text`.
fn holds(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => holds(&path, text),
        false => fs::read(path).unwrap().windows(text.len()).any(|bytes| bytes == text.as_bytes()),
    })
}

#[tokio::test]
async fn an_operator_lists_inspects_and_cancels_and_a_callers_text_stays_text() {
    let mut world = World::new().await;
    world.run(&["operator", "list", "worker"]).await.exits(3).says("tasks.operators");
    review(&mut world, 2).await;
    let listed = world.run(&["operator", "list", "worker", "--open", "--json"]).await.exits(0).json();
    let task = listed[0]["id"].as_str().unwrap();
    let rows = world.run(&["operator", "list", "worker"]).await.exits(0).stdout;
    assert!(
        rows.starts_with(task) && rows.ends_with(&format!("deploy  {PLANNER}  waits for approval\n")),
        "{rows}"
    );
    world.run(&["operator", "list", "worker", "--limit", "1"]).await.exits(0).says("showing the first 1");
    world.run(&["operator", "list", "worker", "--held"]).await.exits(0).says("no such tasks");

    assert!(!world.run(&["operator", "inspect", "worker", task]).await.exits(0).stdout.contains("note"));
    let shown = world.run(&["operator", "inspect", "worker", task, "--payloads"]).await.exits(0).stdout;
    assert!(shown.contains("note") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{shown}");

    world.run(&["operator", "rerun", "worker", task]).await.exits(1).says("only one that has failed");
    assert!(world.run(&["operator", "cancel", "worker", task]).await.exits(0).stdout.contains("CANCELED"));
    world.run(&["operator", "cancel", "worker", "unknown"]).await.exits(2).says("weave operator list");
}

#[tokio::test]
async fn an_erased_task_leaves_nothing_in_the_files_of_a_running_agent() {
    let mut world = World::with_store("sqlite").await;
    let mut tasks = Vec::new();
    for (key, note) in [("one", "Quillfeather ".repeat(3000)), ("two", "Thistlewood".into())] {
        let data = json!({"note": note}).to_string();
        let call = ["call", "worker", "deploy", "--data", &data, "--idempotency-key", key, "--json"];
        tasks.push(world.run(&call).await.exits(5).json()["id"].as_str().unwrap().to_owned());
    }
    let planner = review(&mut world, 0).await;
    let erase = ["operator", "erase", "worker", "--task", &tasks[0], "--json"];
    assert!(world.run(&erase).await.exits(1).stdout.contains("have not ended"));
    world.run(&erase[..3]).await.exits(2);
    let requests = world.run(&["approvals", "list", "worker", "--json"]).await.json();
    world.run(&["approvals", "approve", "worker", requests[0]["id"].as_str().unwrap()]).await.exits(0);
    let digest = requests[0]["digest"].as_str().unwrap();
    assert!(holds(world.dir.path(), "Quillfeather") && holds(world.dir.path(), digest));

    let report = world.run(&[&erase[..], &["--force"]].concat()).await.exits(0).json();
    assert_eq!((&report["tasks"], &report["auditRecords"]), (&json!(1), &json!(2)));
    assert!(!holds(world.dir.path(), "Quillfeather") && !holds(world.dir.path(), digest));
    assert!(holds(world.dir.path(), "Thistlewood"));
    world.run(&["--config", "worker.json", "audit", "verify"]).await.exits(0);

    world.planner = planner;
    world.run(&["task", "get", "worker", &tasks[1]]).await.exits(5);
    let repeat = world.run(&["call", "worker", "deploy", "--idempotency-key", "one"]).await;
    assert_ne!(repeat.says("has been erased").status, 0);
}

#[tokio::test]
async fn a_call_and_a_later_read_print_the_trace_of_the_run() {
    let world = World::new().await;
    let call = world.run(&["call", "worker", "deploy", "--json"]).await.exits(5);
    let task: serde_json::Value = serde_json::from_str(&call.stdout).unwrap();
    let trace = task["metadata"][TRACE_ID_EXTENSION].as_str().unwrap();
    assert!(world.audit_log("worker").contains(&format!(r#""trace_id":"{trace}""#)));
    call.says(&format!("trace {trace}"));
    world.run(&["task", "get", "worker", task["id"].as_str().unwrap()]).await.says(&format!("trace {trace}"));
}
