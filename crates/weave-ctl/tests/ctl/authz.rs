mod cases;
mod demands;
mod logs;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use weave::{
    authz::{Authorizer, PolicyInput, Verdict, async_trait},
    prelude::*,
};

use crate::fixture::{PLANNER, Ran, WORKER, World};

async fn check(world: &World, caller: &str, action: &str, more: &[&str]) -> Ran {
    world
        .run(
            &[&["authz", "check", "--caller", caller, "--callee", WORKER, "--action", action], more].concat(),
        )
        .await
}

#[tokio::test]
async fn it_prints_the_outcome_the_reason_and_the_rule_and_exits_0_or_3() {
    let world = World::new().await;
    assert_eq!(
        check(&world, PLANNER, "echo", &[]).await.exits(0).stdout,
        "allowed: the planner is welcome\n  decided by policy.rego:3: allow if input.source_agent.name == \"planner\"\n    \
         input.source_agent.name is \"planner\"\n"
    );
    let denied = check(&world, PLANNER, "guarded", &[]).await.exits(3).stdout;
    assert!(
        denied.starts_with("denied: not for you\n  decided by policy.rego:5: deny if { ...\n"),
        "{denied}"
    );
    check(&world, PLANNER, "guarded", &["--direction", "outbound"]).await.exits(0);
    check(&world, PLANNER, "echo", &["--data", r#"{"secret": "x"}"#]).await.exits(3);
    check(&world, "spiffe://elsewhere.example/agent/planner", "echo", &[]).await.exits(3);
    check(&world, "planner", "echo", &[]).await.exits(2).says("--caller");
}

#[tokio::test]
async fn a_default_denial_shows_where_each_allow_rule_stopped() {
    let world = World::new().await;
    let result =
        check(&world, "spiffe://example.org/agent/intern", "echo", &["--json"]).await.exits(3).json();
    let findings = result["findings"].as_array().unwrap();
    let outline: Vec<_> = findings.iter().map(|finding| json!([finding["role"], finding["line"]])).collect();
    assert_eq!(json!(outline), json!([["decided", 2], ["unmet", 3], ["unmet", 4]]));
    assert_eq!(findings[1]["inputs"], json!([{"path": "input.source_agent.name", "value": "intern"}]));
}

#[tokio::test]
async fn a_candidate_keeps_the_configs_data_and_the_shadow_is_asked_only_by_name() {
    let mut world = World::new().await;
    world.write("data.yaml", format!("origins: [{WORKER}]"));
    world.write("next.rego", "package next\nallow if input.chain[0] in data.origins");
    world.planner["authorization"]["data_files"] = json!(["data.yaml"]);
    world.planner["authorization"]["shadow"] = json!({"policy_files": ["next.rego"]});
    check(&world, PLANNER, "echo", &["--policy", "next.rego", "--chain", WORKER]).await.exits(0);
    check(&world, PLANNER, "echo", &["--policy", "next.rego", "--chain", PLANNER]).await.exits(3);
    check(&world, PLANNER, "echo", &["--shadow"]).await.exits(3);
    check(&world, PLANNER, "echo", &[]).await.exits(0);
}

#[tokio::test]
async fn a_policy_with_no_answer_is_told_apart_from_a_denial() {
    let world = World::new().await;
    world.write("policy.rego", "package test\nallow if input.action == \"other\"\n");
    assert_eq!(check(&world, PLANNER, "echo", &["--json"]).await.exits(3).json()["outcome"], "undefined");
}

#[tokio::test]
async fn it_needs_no_identity_and_leaves_no_audit_record() {
    let mut world = World::new().await;
    world.planner["identity"] =
        json!({"spiffe_endpoint": format!("unix://{}/absent", world.dir.path().display())});
    check(&world, PLANNER, "echo", &[]).await.exits(0);
    assert!(!world.dir.path().join("planner.jsonl").exists());
}

struct Recorder(Arc<Mutex<Value>>);

#[async_trait]
impl Authorizer for Recorder {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        *self.0.lock().unwrap() = json!(input);
        Verdict::denied()
    }
}

#[tokio::test]
async fn its_input_is_the_one_that_the_runtime_builds() {
    let mut world = World::new().await;
    world.planner["agent"]["description"] = "Plans".into();
    world.planner["authorization"]["mode"] = "permissive".into();
    world.planner["standing"] = json!({PLANNER: {"capabilities": ["delegate"], "trust": 60}});
    world.planner["server"] = json!({"host": "127.0.0.1", "port": 0});
    world.planner["tasks"] = json!({"store": "memory"});
    let seen = Arc::new(Mutex::default());
    let agent = Agent::from_file(world.write("agent.json", world.planner.to_string())).unwrap();
    let planner = agent.authorizer(Arc::new(Recorder(seen.clone()))).start().await.unwrap();

    for data in [json!({"a": 1}), json!("some text")] {
        planner.call::<_, Value>("worker", "mirror", &data).await.unwrap_err();
        let mut real = seen.lock().unwrap().take();
        let (data, operation) = (data.to_string(), real["operation"].as_str().unwrap());
        let flags = ["--json", "--direction", "outbound", "--data", &data, "--operation", operation];
        let mut shown = check(&world, PLANNER, "mirror", &flags).await.exits(0).json()["input"].take();
        for input in [&mut real, &mut shown] {
            input["timestamp"].take();
            input["communication"]["timestamp"].take();
        }
        assert_eq!(shown, real);
    }
}

#[tokio::test]
async fn a_question_that_no_real_call_answers_alike_fails() {
    let world = World::new().await;
    world.write("plain.rego", "package p\nallow if input.operation != \"SendStreamingMessage\"");
    let ask = async |more: &[&str]| {
        check(&world, PLANNER, "echo", &[&["--policy", "plain.rego"], more].concat()).await
    };
    let split = ask(&[]).await.exits(3).stdout;
    assert!(
        split.starts_with("failed: the policy allows SendMessage but not SendStreamingMessage"),
        "{split}"
    );
    ask(&["--operation", "SendMessage"]).await.exits(0);
    for operation in ["tasks/cancel", "cancelTask"] {
        assert!(ask(&["--operation", operation]).await.exits(3).stdout.starts_with("failed: no call has"));
    }
}
