use serde_json::json;

use super::check;
use crate::fixture::{PLANNER, WORKER, World};

const DEMANDING: &str = r#"package next
allow := true
require_approval contains {"approvers": ["group:corp/finance"], "quorum": 2} if {
	input.direction == "inbound"
	not is_senior
}
is_senior if "senior" in input.user.groups
"#;

#[tokio::test]
async fn check_and_test_show_what_is_demanded_of_a_person() {
    let world = World::new().await;
    world.write("next.rego", DEMANDING);
    let asked = async |group, more: &[&str]| {
        let person = ["--policy", "next.rego", "--user", "corp/a/b", "--group", group];
        check(&world, PLANNER, "echo", &[&person, more].concat()).await.exits(0)
    };
    let text = asked("support", &[]).await.stdout;
    assert!(
        text.contains("needs approval by 2 of group:corp/finance")
            && text.contains("demanded at next.rego:3"),
        "{text}"
    );
    let result = asked("senior", &["--json"]).await.json();
    assert_eq!((&result["demands"], &result["input"]["user"]["subject"]), (&json!([]), &json!("a/b")));
    check(&world, PLANNER, "echo", &["--group", "senior"]).await.exits(2).says("--user");

    let case = format!(
        "- name: pay\n  call: {{caller: {PLANNER}, callee: {WORKER}, action: pay}}\n  decision: allow\n"
    );
    let test = ["authz", "test", "cases.yaml", "--policy", "next.rego"];
    world.write("cases.yaml", &case);
    assert!(world.run(&test).await.exits(1).stdout.contains("needs approval by 2 of"));
    world.write("cases.yaml", case + "  demands: [{approvers: ['group:corp/finance'], quorum: 2}]\n");
    world.run(&test).await.exits(0);
}

#[tokio::test]
async fn a_call_waits_and_explain_and_replay_show_its_demand() {
    let world = World::new().await;
    world.write("open.rego", "package next\nallow := true\n");
    world.write("policy.rego", DEMANDING.replace("package next", "package test"));
    // The worker takes a moment to read the new policy.
    let call = ["call", "worker", "echo", "--text", "hi", "--json"];
    let waiting = async { while !world.run(&call).await.stdout.contains("TASK_STATE_AUTH_REQUIRED") {} };
    tokio::time::timeout(std::time::Duration::from_secs(60), waiting).await.unwrap();

    let log = world.audit_log("worker");
    let record: serde_json::Value =
        log.lines().find(|line| line.contains(r#""demands""#)).unwrap().parse().unwrap();
    let at_worker =
        async |more: &[&str]| world.run(&[&["--config", "worker.json", "authz"], more].concat()).await;
    let text = at_worker(&["explain", record["decision_id"].as_str().unwrap()]).await.exits(0).stdout;
    assert!(text.contains("2 of group:corp/finance") && text.contains("demanded at policy.rego:3"), "{text}");
    let text = at_worker(&["replay", "--policy", "open.rego"]).await.exits(1).stdout;
    assert!(
        text.contains("was allowed once approved by 2 of group:corp/finance, would be allowed"),
        "{text}"
    );
    assert!(text.contains("1 with other demands"), "{text}");
}
