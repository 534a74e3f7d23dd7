use std::{fs, path::Path};

use serde_json::json;

use crate::fixture::{PLANNER, WORKER, World, run, weave};

#[tokio::test]
async fn the_starters_pass_with_no_config_each_against_the_policy_beside_it() {
    let policies = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../policies");
    let paths = fs::read_dir(policies).unwrap().map(|entry| entry.unwrap().path());
    let tables = paths.filter(|path| path.is_dir() || path.extension().unwrap() == "yaml");
    let result = run(weave(&["authz", "test", "--json"]).args(tables)).await.exits(0).json();
    assert!(result["passed"].as_u64().unwrap() > 50 && result["failed"] == 0, "{result}");
}

#[tokio::test]
async fn a_failed_case_exits_1_with_its_line_and_the_rule_that_decided() {
    let world = World::new().await;
    let case = |action| {
        format!(
            "- name: {action}\n  call: {{caller: {PLANNER}, callee: {WORKER}, action: {action}}}\n  decision: allow\n"
        )
    };
    world.write("cases.yaml", case("echo") + &case("guarded"));
    let text = world.run(&["authz", "test", "cases.yaml"]).await.exits(1).stdout;
    let start =
        "cases.yaml:4: guarded\n  expected allow\n  got denied: not for you\n  decided by policy.rego:5:";
    assert!(text.starts_with(start) && text.ends_with("1 passed, 1 failed\n"), "{text}");
    let result = world.run(&["authz", "test", "cases.yaml", "--json"]).await.exits(1).json();
    assert_eq!([&result["cases"][0]["passed"], &result["cases"][1]["passed"]], [&json!(true), &json!(false)]);

    world.write("next.rego", "package next\nallow if input.source_agent.name == \"planner\"");
    world.run(&["authz", "test", "cases.yaml", "--policy", "next.rego"]).await.exits(0);
}

#[tokio::test]
async fn a_table_or_a_policy_that_cannot_be_read_exits_2() {
    let world = World::new().await;
    world.run(&["authz", "test", "absent.yaml"]).await.exits(2).says("absent.yaml");
    world.write("cases.yaml", "- {name: a, input: {}, decison: deny}");
    world.run(&["authz", "test", "cases.yaml"]).await.exits(2).says("decison").says("line 1");
    world.write("cases.yaml", "- {name: a, input: {}, decision: deny}");
    world.write("next.rego", "package next\nallow if {");
    world.run(&["authz", "test", "cases.yaml", "--policy", "next.rego"]).await.exits(2).says("next.rego:2");
    world.run(&["authz", "test", "cases.yaml", "--shadow"]).await.exits(2).says("authorization.shadow");
}
