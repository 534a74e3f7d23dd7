use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use serde_json::{Value, json};
use weave_dev::kit::Policy;

use super::*;

fn policy(project: &TempDir) -> Policy {
    Policy::from_file(project.path().join("weave.yaml")).unwrap()
}

async fn failure(assertion: impl Future<Output = ()>) -> String {
    *AssertUnwindSafe(assertion).catch_unwind().await.expect_err("it should fail").downcast().unwrap()
}

#[tokio::test]
async fn true_assertions_pass() {
    let policy = policy(&project());
    policy.inbound("desk", "echo").data("Emma").assert_allowed().await;
    policy.inbound("desk", "echo").data("banned").assert_denied_because("only the desk").await;
    policy.inbound("spiffe://books.example/agent/desk", "echo").assert_denied().await;
    policy.outbound("archive", "fetch").assert_allowed().await;
    policy.outbound("desk", "fetch").assert_denied().await;
}

#[tokio::test]
async fn false_assertions_fail_with_their_place_the_rule_and_the_input() {
    let policy = policy(&project());
    let told = failure(policy.inbound("desk", "echo").data("banned").assert_allowed()).await;
    for part in [file!(), "should be allowed", "only the desk", "policy.rego:", r#""arguments":"banned""#] {
        assert!(told.contains(part), "{part} is not in {told}");
    }
    assert!(failure(policy.inbound("desk", "echo").assert_denied()).await.contains("outcome is Allow"));
    let told = failure(policy.inbound("eve", "echo").assert_denied_because("closed")).await;
    assert!(told.contains(r#"denied because "closed""#), "{told}");
    let told = failure(async { policy.inbound("two words", "echo").assert_denied().await }).await;
    assert!(told.contains("not a peer's name"), "{told}");
}

#[tokio::test]
async fn a_policy_that_fails_is_no_denial() {
    let project = project();
    let conflict = "package library\nallow := true if input.action\nallow := false if input.operation\n";
    fs::write(project.path().join("policy.rego"), conflict).unwrap();
    let told = failure(policy(&project).inbound("eve", "echo").assert_denied()).await;
    assert!(told.contains("outcome is Failed"), "{told}");
}

#[tokio::test]
async fn a_question_has_the_input_of_the_real_call() -> Result<()> {
    let project = project();
    let take = Capability::new("take", |ctx: Context, order: Value| async move {
        Ok(ctx.call::<_, Value>("archive", "fetch", &order).await?)
    });
    let cluster = Cluster::start([library(&project).capability(take)]).await?;
    let (desk, order) = (cluster.caller(DESK)?, json!({"title": "Emma"}));
    echoed(&desk, "library").await?;
    desk.call::<_, Value>("library", "take", &order).await.expect_err("there is no archive");

    let (policy, real) = (policy(&project), cluster.recorder("library")?.decisions());
    let onward = policy.outbound("archive", "fetch").data(order.clone()).chain(&["desk"], None);
    let questions = [
        policy.inbound("desk", "echo").data("hello"),
        policy.inbound("desk", "take").data(order),
        onward.operation(real[2].input().operation()),
    ];
    let timeless = |mut input: Value| {
        input["timestamp"].take();
        input["communication"]["timestamp"].take();
        input
    };
    for (question, real) in questions.iter().zip(&real) {
        assert_eq!(timeless(question.judgment().await.input().clone()), timeless(json!(real.input())));
    }
    Ok(())
}

#[tokio::test]
async fn a_table_fails_with_each_case_that_is_not_met() -> Result<()> {
    let project = project();
    let (policy, file) = (policy(&project), project.path().join("cases.yaml"));
    let case = |name: &str, caller: &str, decision: &str| {
        let call =
            json!({"caller": caller, "callee": "spiffe://books.example/agent/library", "action": "echo"});
        format!("- {}\n", json!({"name": name, "call": call, "decision": decision}))
    };
    let good = case("the desk", DESK, "allow");
    fs::write(&file, &good)?;
    policy.assert_cases(&file).await;

    fs::write(&file, good + &case("one", DESK, "deny") + &case("two", "spiffe://books.example/x", "allow"))?;
    let told = failure(policy.assert_cases(&file)).await;
    assert!(told.contains(r#"cases.yaml:2: "one""#) && told.contains(r#"cases.yaml:3: "two""#), "{told}");
    assert!(!told.contains(r#""the desk""#), "{told}");
    assert!(failure(policy.assert_cases("missing.yaml")).await.starts_with("missing.yaml: "));
    Ok(())
}
