//! `weave audit erase`, and what the other commands say afterwards.

use std::fs;

use serde_json::{Value, json};
use weave::{agent::Approval, prelude::*};

use super::search::{approved, at_worker};
use crate::fixture::{PLANNER, World};

/// A world whose worker keeps arguments, in small files.
async fn keeping_arguments() -> World {
    let mut world = World::new().await;
    world.worker.stop().await;
    let mut worker: Value =
        fs::read_to_string(world.dir.path().join("worker.json")).unwrap().parse().unwrap();
    worker["authorization"]["audit"]["include_arguments"] = true.into();
    worker["authorization"]["audit"]["max_file_bytes"] = 16_384.into();
    let deploy = Capability::new("deploy", |ctx: Context, action: Value| async move {
        let approval = Approval::of(&action).title(action.to_string());
        Ok(ctx.approval(approval.approvers("spiffe://example.org/agent/*")).await?.is_approved())
    });
    let agent = Agent::from_file(world.write("worker.json", worker.to_string())).unwrap();
    world.worker = agent.capability(deploy).start().await.unwrap();
    world.planner["peers"]["worker"]["address"] = world.worker.local_addr().to_string().into();
    world
}

fn is_on_disk(world: &World, text: &str) -> bool {
    let files = fs::read_dir(world.dir.path()).unwrap().map(|entry| entry.unwrap().path());
    files.filter_map(|path| fs::read_to_string(path).ok()).any(|content| content.contains(text))
}

#[tokio::test]
async fn a_task_leaves_no_text_and_no_digest_while_its_agent_runs() {
    let world = keeping_arguments().await;
    let [task, digest] = approved(&world, &json!({"card": "to-be-erased"})).await;
    let [_, other_digest] = approved(&world, &json!({"card": "to-be-kept"})).await;
    let traces = |texts: [&str; 2]| texts.map(|text| is_on_disk(&world, text));
    assert_eq!(traces(["to-be-erased", &digest]), [true; 2]);

    let erased = at_worker(&world, &["audit", "erase", "--task", &task, "--json"]).await.exits(0).json();
    assert_eq!(
        [traces(["to-be-erased", &digest]), traces(["to-be-kept", &other_digest])],
        [[false; 2], [true; 2]]
    );
    world.worker.stop().await;
    let report =
        at_worker(&world, &["audit", "verify", "--max-uncovered", "0", "--json"]).await.exits(0).json();
    assert!(report["erased"] == erased["records"] && report["files"][1].is_string(), "{report} {erased}");
    let shown = at_worker(&world, &["audit", "search", "--task", &task]).await.exits(0).stdout;
    for part in ["TASK_STARTED", "APPROVAL_DECIDED approved", "payload    erased", "ERASURE"] {
        assert!(shown.contains(part), "no {part:?} in: {shown}");
    }
}

#[tokio::test]
async fn an_archive_is_erased_by_its_own_agent_and_verifies_with_the_later_log() {
    let world = World::new().await;
    approved(&world, &json!("to-be-erased")).await;
    world.worker.stop().await;
    fs::rename(world.dir.path().join("worker.jsonl"), world.dir.path().join("old.jsonl")).unwrap();
    let erase = ["audit", "erase", "--origin", PLANNER, "old.jsonl"];
    at_worker(&world, &erase[..2]).await.exits(2);
    at_worker(&world, &erase[..4]).await.exits(2).says("no audit log");
    world.run(&erase).await.exits(2).says("that agent's --config");
    assert!(is_on_disk(&world, "to-be-erased"));

    at_worker(&world, &erase).await.exits(0);
    assert!(!is_on_disk(&world, "to-be-erased"));
    at_worker(&world, &["audit", "verify", "old.jsonl", "worker.jsonl"]).await.exits(0);
    at_worker(&world, &["audit", "verify", "old.jsonl"]).await.exits(1).says("--allow-erased");
    at_worker(&world, &["audit", "verify", "old.jsonl", "--allow-erased"]).await.exits(0);
}

#[tokio::test]
async fn explain_and_replay_say_why_they_lack_arguments() {
    for (world, why) in
        [(World::new().await, "audit.include_arguments"), (keeping_arguments().await, "were erased")]
    {
        approved(&world, &json!({"order": 1})).await;
        at_worker(&world, &["audit", "erase", "--origin", PLANNER]).await.exits(0);
        let search = ["audit", "search", "--caller", PLANNER, "--event", "AUTH_CHECK", "--json"];
        let start: Value = at_worker(&world, &search).await.json()[0].take();
        let id = start["decision_id"].as_str().unwrap();
        for (command, status) in [(&["authz", "explain", id][..], 0), (&["authz", "replay"], 1)] {
            let shown = at_worker(&world, command).await.exits(status).stdout;
            assert!(shown.contains(why), "no {why:?} in: {shown}");
        }
    }
}
