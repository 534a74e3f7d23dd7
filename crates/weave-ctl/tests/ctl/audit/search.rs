//! `weave audit search`.

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use crate::fixture::{HOSTILE, PLANNER, Ran, World, config, run, weave};

pub(super) const REVIEWER: &str = "spiffe://example.org/agent/reviewer";

pub(super) async fn at_worker(world: &World, arguments: &[&str]) -> Ran {
    world.run(&[&["--config", "worker.json"], arguments].concat()).await
}

/// Has the planner ask for `action` and the reviewer approve it. Gives the task's ID and the action's digest.
pub(super) async fn approved(world: &World, action: &Value) -> [String; 2] {
    world.run(&["call", "worker", "deploy", "--data", &action.to_string()]).await.exits(5);
    let mut reviewer = config(&world.ca, world.dir.path(), REVIEWER);
    reviewer["peers"] = world.planner["peers"].clone();
    world.write("reviewer.json", reviewer.to_string());
    let approvals = ["--config", "reviewer.json", "approvals"];
    let listed = world.run(&[&approvals[..], &["list", "worker", "--json"]].concat()).await.exits(0).json();
    let [id, task, digest] = ["id", "task_id", "digest"].map(|member| listed[0][member].as_str().unwrap());
    let feedback = format!("agreed to {action}");
    world.run(&[&approvals[..], &["approve", "worker", id, "--feedback", &feedback]].concat()).await.exits(0);
    world.run(&["task", "watch", "worker", task]).await.exits(0);
    [task, digest].map(str::to_owned)
}

fn records(ran: &Ran) -> Vec<Value> {
    serde_json::from_str(&ran.stdout).unwrap()
}

async fn search(world: &World, filters: &[&str]) -> Vec<Value> {
    records(&at_worker(world, &[&["audit", "search", "--json"], filters].concat()).await)
}

/// The operation of each decision, and the type of each other record.
fn names(records: &[Value]) -> Vec<&str> {
    records
        .iter()
        .filter_map(|record| record["operation"].as_str().or(record["event_type"].as_str()))
        .collect()
}

#[tokio::test]
async fn it_says_who_approved_a_task_and_what_exactly() {
    let world = World::new().await;
    let action = json!({"order": 17, "note": HOSTILE});
    let [task, _] = approved(&world, &action).await;
    approved(&world, &json!({"order": 18})).await;
    world.worker.stop().await;

    let shown = at_worker(&world, &["audit", "search", "--task", &task]).await.exits(0).stdout;
    for part in [&*format!("APPROVAL_DECIDED approved deploy by {REVIEWER}\n"), r#""order":17"#, "  title "] {
        assert!(shown.contains(part), "no {part:?} in: {shown}");
    }
    assert!(
        !shown.contains(r#""order":18"#) && !shown.contains(['\u{1b}', '\r', '\u{9b}', '\u{202e}']),
        "{shown}"
    );

    let found = search(&world, &["--task", &task]).await;
    assert_eq!(names(&found)[0], "SendStreamingMessage");
    for name in ["ListApprovals", "DecideApproval", "SubscribeToTask", "CAPABILITY_CALL"] {
        assert!(names(&found).contains(&name), "no {name} in {:?}", names(&found));
    }
    let run = found[0]["trace_id"].as_str().unwrap();
    let [decided] = &search(&world, &["--run", run, "--event", "approval_decided"]).await[..] else {
        panic!()
    };
    assert_eq!([&decided["payload"]["action"], &decided["payload"]["title"]], [&action, &json!(HOSTILE)]);
}

#[tokio::test]
async fn each_filter_narrows_it() {
    let world = World::new().await;
    approved(&world, &json!({})).await;
    world.run(&["call", "worker", "guarded", "--data", "{}"]).await.exits(3);
    world.worker.stop().await;

    let approval = ["APPROVAL_SUBMITTED", "APPROVAL_DECIDED"];
    assert_eq!(names(&search(&world, &["--outcome", "approved", "--origin", PLANNER]).await), approval);
    assert_eq!(names(&search(&world, &["--outcome", "approved", "--caller", REVIEWER]).await), approval);
    let [denial] = &search(&world, &["--outcome", "deny", "--since", "1h"]).await[..] else { panic!() };
    let time = denial["timestamp"].as_str().unwrap();
    assert_eq!(
        search(&world, &["--outcome", "denied", "--since", time, "--until", "2999-01-01"]).await.len(),
        1
    );
    for filters in
        [["--until", time], ["--since", "2999-01-01"], ["--caller", REVIEWER], ["--origin", REVIEWER]]
    {
        let arguments = [&["audit", "search", "--outcome", "deny"], &filters[..]].concat();
        at_worker(&world, &arguments).await.exits(1).says("no record matches");
    }
    at_worker(&world, &["audit", "search", "--since", "yesterday"]).await.exits(2).says("24h");
    at_worker(&world, &["audit", "search", "absent.jsonl"]).await.exits(2).says("absent.jsonl");
}

#[tokio::test]
async fn an_edited_action_is_not_shown_as_approved() {
    let world = World::new().await;
    let [task, _] = approved(&world, &json!({"to": "ada"})).await;
    let log = fs::read_to_string(world.dir.path().join("worker.jsonl")).unwrap();
    world.write("copy.jsonl", log.replace(r#""to":"ada""#, r#""to":"eve""#));
    let ran =
        world.run(&["audit", "search", "copy.jsonl", "--task", &task]).await.exits(1).says("was edited");
    assert!(ran.stdout.contains("(EDITED) APPROVAL_DECIDED") && !ran.stdout.contains(r#""eve""#));
}

#[tokio::test]
async fn it_finds_the_start_of_a_task_in_a_log_of_the_first_release_also_on_standard_input() {
    for store in ["sqlite", "postgres"] {
        let path =
            format!("{}/../../examples/tests/stored/0.1.0/{store}/audit.jsonl", env!("CARGO_MANIFEST_DIR"));
        let runs = run(&mut weave(&["audit", "search", &path, "--event", "CAPABILITY_CALL", "--json"])).await;
        let task = records(&runs.exits(0))[0]["details"]["task_id"].as_str().unwrap().to_owned();
        let mut command = weave(&["audit", "search", "-", "--task", &task, "--json"]);
        let found = records(&run(command.stdin(Stdio::from(fs::File::open(path).unwrap()))).await.exits(0));
        assert_eq!(names(&found), ["SendMessage", "CAPABILITY_CALL"]);
    }
}
