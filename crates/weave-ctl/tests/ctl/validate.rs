use crate::fixture::{PLANNER, World};

#[tokio::test]
async fn a_valid_config_exits_0_and_nothing_is_written() {
    let world = World::new().await;
    let yaml = "\u{feff}# ours\r\nagent:\r\n  name: planner\r\n  trust_domain: example.org\r\n\
                authorization: {policy_files: [policy.rego]}\r\n";
    world.write("weave.yaml", yaml);
    assert!(world.run(&["validate", "weave.yaml"]).await.exits(0).stdout.contains("weave.yaml is valid"));
    assert_eq!(world.run(&["validate", "weave.yaml", "--json"]).await.exits(0).json()["spiffe_id"], PLANNER);
    assert!(!world.dir.path().join(".weave").exists());
}

#[tokio::test]
async fn an_unknown_key_exits_2_and_names_the_nearest_one() {
    let world = World::new().await;
    world.write("weave.yaml", "agent: {name: planner, trust_domain: example.org, descripton: x}");
    world
        .run(&["validate", "weave.yaml"])
        .await
        .exits(2)
        .says("weave.yaml")
        .says("descripton")
        .says("description");
    assert_eq!(world.run(&["validate", "weave.yaml", "--json"]).await.exits(2).json()["kind"], "config");
}

#[tokio::test]
async fn a_missing_file_or_a_broken_policy_exits_2() {
    let world = World::new().await;
    world.run(&["validate", "absent.yaml"]).await.exits(2).says("absent.yaml");
    world.write("policy.rego", "package test\nallow if {");
    world.run(&["validate", "planner.json"]).await.exits(2).says("policy.rego");
}

#[tokio::test]
async fn a_policy_that_allows_an_empty_input_is_valid_with_a_warning() {
    let world = World::new().await;
    world.write("policy.rego", "package test\nallow if not input.banned");
    world
        .run(&["validate", "planner.json"])
        .await
        .exits(0)
        .says("allows an empty input")
        .says("policy.rego:2");
}
