//! `kill -9` between the approvals that policy demands, of a task and then of its call.

use serde_json::{Value, json};
use weave::{
    a2a::{Message, TaskState},
    agent::ApprovalDecision,
};

use crate::{
    fleet::{Fleet, SAME_DOMAIN, eventually},
    load::{Followed, stored_tasks, until_answered},
    postgres::Postgres,
};

const DEMAND: &str =
    r#"require_approval contains {"approvers": ["spiffe://example.org/user/*"], "quorum": 2}"#;

async fn each_demand_outlives_a_kill(settings: Value) {
    let mut fleet = Fleet::default();
    std::fs::write(fleet.path("worker.rego"), format!("{SAME_DOMAIN}{DEMAND}\n")).unwrap();
    let back = fleet.serve("back").await;
    let mut agent = fleet.serve_with("worker", settings).await.unwrap();
    let client = fleet.balanced("alice", "worker", &[&agent]).await;
    let at_back = fleet.balanced("worker", "back", &[&back]).await;
    let sum = json!({"a": 2, "b": 3});
    let relay = json!({"target": "back", "capability": "add", "input": sum});

    // `add` is not durable. `relay` is, and its call needs approvals too.
    for (skill, input, demands) in [("add", sum.clone(), 1), ("relay", relay, 2)] {
        let mut task = Followed::send(&client, Message::user(input).with_skill(skill)).await;
        for person in ["first", "second"].repeat(demands) {
            let desk = fleet.user(person).await.approvals("worker").unwrap();
            let request = eventually(async || desk.list("").await.ok()?.approvals.pop()).await;
            let now = until_answered(|| client.get_task(request.task_id.clone())).await;
            assert_eq!((now.status.state, stored_tasks(&at_back).await), (TaskState::AuthRequired, 0));
            if desk.decide(ApprovalDecision::approve(request.id)).await.unwrap().needed() > 0 {
                agent.kill().await;
                agent.restart().await;
            }
        }
        assert_eq!(task.end().await.output(), json!({"sum": 5}));
    }
    assert_eq!(stored_tasks(&at_back).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_each_demand_outlives_a_kill() {
    each_demand_outlives_a_kill(json!({})).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn on_postgres_each_demand_outlives_a_kill() {
    let database = Postgres::new().await;
    each_demand_outlives_a_kill(json!({"tasks": {"store": database.url()}})).await;
}
