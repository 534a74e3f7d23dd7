use serde_json::{Value, json};

use crate::fixture::{HOSTILE, PLANNER, Ran, World};

/// The ID under which the worker denies `guarded`.
async fn denial(world: &World) -> String {
    let failure = world.run(&["call", "worker", "guarded", "--data", "{}", "--json"]).await.exits(3).json();
    failure["decision_id"].as_str().unwrap().to_owned()
}

async fn at_worker(world: &World, arguments: &[&str]) -> Ran {
    world.run(&[&["--config", "worker.json", "authz"], arguments].concat()).await
}

#[tokio::test]
async fn a_decision_id_leads_to_the_rule_and_a_changed_policy_is_called_so() {
    let world = World::new().await;
    let id = denial(&world).await;
    let text = at_worker(&world, &["explain", &id]).await.exits(0).stdout;
    for part in [
        "not for you",
        PLANNER,
        "The same policy",
        "decided by policy.rego:5:",
        "input.action is \"guarded\"",
    ] {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }

    world.write("policy.rego", "package test\nallow := true\n");
    let result = at_worker(&world, &["explain", &id, "--json"]).await.exits(0).json();
    assert_eq!(result["record"]["reason"], "not for you");
    assert_eq!(
        [&result["policy"]["same_revision"], &result["policy"]["now"]["allowed"]],
        [&json!(false), &json!(true)]
    );

    world.write("policy.rego", "package test\nallow if {");
    assert!(
        at_worker(&world, &["explain", &id])
            .await
            .exits(0)
            .says("policy.rego")
            .stdout
            .contains("not for you")
    );
}

#[tokio::test]
async fn a_decision_of_another_agent_is_found_only_in_its_log() {
    let world = World::new().await;
    let id = denial(&world).await;
    world.run(&["authz", "explain", &id]).await.exits(1).says("planner.jsonl").says("--log");
    world.run(&["authz", "explain", &id[..8], "--log", "worker.jsonl"]).await.exits(1);
    world.run(&["authz", "explain", &id, "--log", "planner.jsonl", "worker.jsonl"]).await.exits(0);
}

#[tokio::test]
async fn replay_lists_what_would_change_and_what_it_cannot_judge() {
    let world = World::new().await;
    let id = denial(&world).await;
    world.run(&["call", "worker", "echo", "--text", "hi"]).await.exits(0);
    world.run(&["call", "worker", "mirror", "--data", "1"]).await.exits(0);
    world.write("same.rego", "package next\nallow := input.action != \"guarded\"");
    at_worker(&world, &["replay", "--policy", "same.rego"]).await.exits(0);

    world.write(
        "next.rego",
        "package next\nallow if input.action == \"guarded\"\nallow if { input.action == \"mirror\"; input.arguments == 1 }",
    );
    let result = at_worker(&world, &["replay", "--policy", "next.rego", "--json"]).await.exits(1).json();
    let actions = |list: &str| {
        Vec::from_iter(result[list].as_array().unwrap().iter().map(|entry| entry["action"].clone()))
    };
    assert_eq!(
        (actions("changed"), actions("unjudged")),
        (vec![json!("guarded"), json!("echo")], vec![json!("mirror")])
    );
    assert_eq!(result["changed"][0]["decision_id"], id);
    assert_eq!(result["unjudged"][0]["needs"], json!(["input.arguments"]));

    let text = at_worker(&world, &["replay", "--policy", "next.rego", "--limit", "1"]).await.exits(1).stdout;
    assert!(
        text.contains("and 1 more") && text.contains("1 newly denied, 1 newly allowed, 1 not judged"),
        "{text}"
    );
}

#[tokio::test]
async fn a_damaged_log_is_read_as_far_as_it_can_be_and_never_passes() {
    let world = World::new().await;
    denial(&world).await;
    world.write("next.rego", "package next\nallow := false");
    let replay = async |log: Vec<u8>| {
        world.write("log.jsonl", log);
        world.run(&["authz", "replay", "log.jsonl", "--policy", "next.rego", "--json"]).await
    };
    let line = world.audit_log("worker");
    let saved_on_windows = format!("\u{feff}{}\r\n\r\n{{\"level\":\"info\"}}\r\n", line.trim());
    assert_eq!(replay(saved_on_windows.into()).await.exits(0).json()["counts"]["unchanged"], 1);

    let damaged = [b"{\"torn\n\xff\n", &vec![b'x'; 5 << 20][..], b"\n", line.as_bytes()].concat();
    let result = replay(damaged).await.exits(1).json();
    assert_eq!([&result["counts"]["unreadable"], &result["counts"]["unchanged"]], [&json!(3), &json!(1)]);
    assert_eq!(result["unreadable"][2]["line"], 3);
    replay(Vec::new()).await.exits(2);
}

#[tokio::test]
async fn a_callers_text_in_the_log_stays_on_its_line() {
    let world = World::new().await;
    let id = denial(&world).await;
    let mut record: Value = world.audit_log("worker").parse().unwrap();
    record["action"] = HOSTILE.into();
    world.write("log.jsonl", record.to_string());
    world.write("next.rego", "package next\nallow if input.action");
    for command in [&["explain", &id, "--log", "log.jsonl"][..], &["replay", "log.jsonl"]] {
        let text = at_worker(&world, &[command, &["--policy", "next.rego"]].concat()).await.stdout;
        assert!(text.contains("c\\n\\td") && !text.contains(['\u{1b}', '\u{9b}', '\t']), "{text}");
    }
}
