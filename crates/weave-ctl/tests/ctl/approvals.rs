use serde_json::{Value, json};
use weave::a2a::{Binding, CustomRequest};

use crate::{
    fixture::{HOSTILE, REVIEWER, World, config},
    plain::Proxy,
};

/// Leaves `count` tasks waiting, then goes on as the reviewer. Gives the planner's config.
pub(crate) async fn review(world: &mut World, count: usize) -> Value {
    for _ in 0..count {
        let data = json!({"note": HOSTILE}).to_string();
        let waiting = world.run(&["call", "worker", "deploy", "--data", &data]).await.exits(5);
        waiting.says("weave approvals list worker").says("weave approvals approve worker ");
    }
    let mut reviewer = config(&world.ca, world.dir.path(), REVIEWER);
    reviewer["peers"] = world.planner["peers"].clone();
    std::mem::replace(&mut world.planner, reviewer)
}

#[tokio::test]
async fn each_decision_reaches_its_task_once_and_never_from_the_caller() {
    let mut world = World::new().await;
    let mut other = review(&mut world, 3).await;
    let listed = world.run(&["approvals", "list", "worker", "--json"]).await.exits(0).json();
    let commands =
        [("approve", "approved"), ("reject", "rejected"), ("request-changes", "changes_requested")];
    for (index, (command, decision)) in commands.into_iter().enumerate() {
        assert_eq!(listed[index]["action"], json!({"note": HOSTILE}));
        let [id, task] = ["id", "task_id"].map(|member| listed[index][member].as_str().unwrap());
        let decide = ["approvals", command, "worker", id, "--feedback", "why", "--json"];
        std::mem::swap(&mut world.planner, &mut other);
        world.run(&decide).await.exits(3);
        std::mem::swap(&mut world.planner, &mut other);
        assert_eq!(world.run(&decide).await.exits(0).json()["decision"], decision);
        world.run(&decide[..6]).await.exits(2).says("weave approvals list").says(REVIEWER);

        std::mem::swap(&mut world.planner, &mut other);
        let ended = world.run(&["task", "watch", "worker", task, "--json"]).await.exits(0).json();
        let told = &ended["artifacts"][0]["parts"][0]["data"];
        assert_eq!([&told["decision"], &told["approver"], &told["feedback"]], [decision, REVIEWER, "why"]);
        std::mem::swap(&mut world.planner, &mut other);
    }
    assert_eq!(world.run(&["approvals", "list", "worker", "--json"]).await.exits(0).json(), json!([]));
}

#[tokio::test]
async fn a_list_keeps_a_peers_text_as_text_and_says_when_it_is_cut_short() {
    let mut world = World::new().await;
    review(&mut world, 2).await;
    let shown =
        world.run(&["approvals", "list", "worker", "--limit", "1"]).await.exits(0).says("raise --limit");
    assert_eq!(shown.stdout.lines().count(), 10, "{}", shown.stdout);
    assert!(!shown.stdout.contains(['\u{1b}', '\r', '\u{9b}', '\u{202e}']), "{}", shown.stdout);
}

#[tokio::test]
async fn an_approval_that_is_not_enough_says_so_and_is_listed() {
    let mut world = World::new().await;
    world.run(&["call", "worker", "deploy", "--data", r#"{"quorum": 3}"#]).await.exits(5);
    review(&mut world, 0).await;
    let list = ["approvals", "list", "worker", "--json"];
    let listed = world.run(&list).await.json();
    assert!(listed[0]["asked_at"].is_string() && listed[0]["trace_id"].is_string(), "{listed}");
    let approve = ["approvals", "approve", "worker", listed[0]["id"].as_str().unwrap()];
    assert!(world.run(&approve).await.exits(0).stdout.contains("until 2 more people approve"));
    world.run(&approve).await.exits(3).says("approved already");

    let listed = world.run(&list).await.json();
    assert_eq!([&listed[0]["quorum"], &listed[0]["votes"][0]["caller"]], [&json!(3), &json!(REVIEWER)]);
    let shown = world.run(&list[..3]).await.exits(0);
    for part in ["1 of 3", &format!("approved by  {REVIEWER} at "), "approved already"] {
        assert!(shown.stdout.contains(part), "{}", shown.stdout);
    }
}

#[tokio::test]
async fn missing_feedback_and_another_digest_are_bad_usage() {
    let mut world = World::new().await;
    review(&mut world, 1).await;
    let listed = world.run(&["approvals", "list", "worker", "--json"]).await.json();
    let [id, digest] = ["id", "digest"].map(|member| listed[0][member].as_str().unwrap());
    world.run(&["approvals", "request-changes", "worker", id]).await.exits(2).says("--feedback");
    world.run(&["approvals", "approve", "worker", id, "--digest", "00"]).await.exits(2).says("digest");
    world.run(&["approvals", "approve", "worker", id, "--digest", digest]).await.exits(0);
}

#[tokio::test]
async fn the_proxy_passes_the_approvers_methods() {
    let mut world = World::new().await;
    review(&mut world, 1).await;
    let proxy = Proxy::start(&world, "127.0.0.1:0", &["--binding", "grpc"]).await;
    let list = CustomRequest::new("ListApprovals", &json!({})).unwrap();
    let page: Value = proxy.client(Binding::JsonRpc).custom(list).await.unwrap();
    assert_eq!(page["approvals"][0]["capability"], "deploy");
}
