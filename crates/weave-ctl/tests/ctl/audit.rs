//! `weave audit verify`, on the logs of real agents.

mod erase;
mod roots;
mod search;

use std::{fs, time::Duration};

use serde_json::{Value, json};
use weave::authz::{AuditCause, AuditLevel, AuditLog};
use weave_dev::DevCa;

use crate::fixture::{PLANNER, Ran, WORKER, World, run, weave};

async fn echo(world: &World) {
    world.run(&["call", "worker", "echo", "--text", "hi"]).await.exits(0);
}

/// A world whose worker has answered and stopped, and the lines of its log.
async fn lived() -> (World, Vec<String>) {
    let world = World::new().await;
    echo(&world).await;
    world.worker.stop().await;
    let log = fs::read_to_string(world.dir.path().join("worker.jsonl")).unwrap();
    (world, log.lines().map(str::to_owned).collect())
}

async fn verify(world: &World, log: String, more: &[&str]) -> Ran {
    world.write("copy.jsonl", log);
    world.run(&[&["audit", "verify", "copy.jsonl", "--id", WORKER], more].concat()).await
}

#[tokio::test]
async fn it_names_an_edited_a_removed_and_a_reordered_record() {
    let (world, lines) = lived().await;
    let shown = world.run(&["--config", "worker.json", "audit", "verify"]).await.exits(0).stdout;
    assert!(shown.ends_with(&format!("verified: signed by {WORKER}\n")), "{shown}");

    let (mut edited, mut removed, mut reordered) = (lines.clone(), lines.clone(), lines);
    edited[2] = edited[2].replace("info", "debug");
    removed.remove(2);
    reordered.swap(2, 3);
    for (lines, finding) in [
        (edited, "copy.jsonl:3: record 3: edited"),
        (removed, "copy.jsonl:3: record 3: removed"),
        (reordered, "copy.jsonl:4: record 3: out of order"),
    ] {
        let shown = verify(&world, lines.join("\n"), &[]).await.exits(1).stdout;
        assert!(shown.starts_with(finding) && shown.ends_with("not verified: 1 fault(s)\n"), "{shown}");
    }
}

#[tokio::test]
async fn it_bears_with_a_torn_copy_from_windows_and_says_what_is_not_proved() {
    let (world, lines) = lived().await;
    let torn = format!("\u{feff}{}\r\n{}", lines.join("\r\n"), &lines[0][..60]);
    let report = verify(&world, torn, &["--json"]).await.exits(0).json();
    assert_eq!([&report["torn_lines"], &report["uncovered"]], [1, 0]);

    let unsigned = verify(&world, lines[..1].join("\n"), &["--json"]).await.exits(1).json();
    assert_eq!(unsigned["problem"], "it holds no signed checkpoint");
    verify(&world, String::new(), &[]).await.exits(1);
    let anchor = ["--anchor", report["anchor"].as_str().unwrap()];
    verify(&world, lines.join("\n"), &anchor).await.exits(0);
    verify(&world, lines.join("\n"), &["--anchor", &"0".repeat(64)]).await.exits(1);
    verify(&world, lines[1..].join("\n"), &[]).await.exits(1).says("--partial");
    verify(&world, lines[1..].join("\n"), &["--partial"]).await.exits(0);
    verify(&world, lines.join("\nother\n"), &[]).await.exits(1).says("--mixed");
    verify(&world, lines.join("\nother\n"), &["--mixed"]).await.exits(0);

    let unchained = format!("{{\"version\":1,\"event_type\":\"AUTH_CHECK\"}}\n{}", lines.join("\n"));
    verify(&world, unchained, &[]).await.exits(1);
}

#[tokio::test]
async fn records_that_no_checkpoint_covers_are_a_warning_unless_they_are_limited() {
    let (world, _) = lived().await;
    let path = world.dir.path().join("worker.jsonl");
    let cause = AuditCause::runtime(None);
    AuditLog::file(&path).unwrap().note("NOTE", AuditLevel::Info, &cause, &json!({}));
    let unsigned = fs::read_to_string(path).unwrap();
    verify(&world, unsigned.clone(), &[]).await.exits(0).says("no checkpoint covers 1 record");
    verify(&world, unsigned, &["--max-uncovered", "0"]).await.exits(1);
}

#[tokio::test]
async fn it_needs_no_config_but_the_right_id_and_roots() {
    let (world, _) = lived().await;
    let other = DevCa::new(world.ca.trust_domain().clone()).unwrap();
    let other =
        other.write_pem(&WORKER.parse().unwrap(), Duration::from_secs(60), &world.dir.path().join("other"));
    let (other, own) = (other.unwrap().ca_cert, &world.planner["identity"]["ca_cert_path"]);
    let (other, own) = (other.to_str().unwrap(), own.as_str().unwrap());
    for (arguments, status) in [
        (&["worker.jsonl", "--id", WORKER, "--bundle", own, "--bundle", other][..], 0),
        (&["worker.jsonl", "--id", WORKER, "--bundle", other], 1),
        (&["worker.jsonl", "--id", PLANNER, "--bundle", own], 1),
        (&["worker.jsonl", "--id", WORKER, "--bundle", "policy.rego"], 2),
        (&["worker.jsonl", "--id", WORKER], 2),
        (&["worker.jsonl", "--bundle", own], 2),
        (&["absent.jsonl", "--id", WORKER, "--bundle", own], 2),
    ] {
        run(weave(&["audit", "verify"]).args(arguments).current_dir(world.dir.path())).await.exits(status);
    }
}

#[tokio::test]
async fn commands_sign_their_own_records_and_rotated_files_are_read_too() {
    let mut world = World::new().await;
    world.planner["authorization"]["audit"]["max_file_bytes"] = json!(16_384);
    echo(&world).await;
    let first: Value = world.audit_log("planner").lines().next().unwrap().parse().unwrap();
    for _ in 0..12 {
        echo(&world).await;
    }
    let report = world.run(&["audit", "verify", "--max-uncovered", "0", "--json"]).await.exits(0).json();
    let mut files: Vec<_> = report["files"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    assert!(files.len() > 1, "{report}");
    // In the order of `planner.jsonl*`.
    files.sort_unstable();
    world.run(&[&["audit", "verify"], &files[..]].concat()).await.exits(0);
    world.run(&["authz", "explain", first["decision_id"].as_str().unwrap()]).await.exits(0);
}
