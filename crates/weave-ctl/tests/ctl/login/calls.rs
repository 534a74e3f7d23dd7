use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;
use weave_dev::{DevCa, WorkloadServer};

use super::{Company, GATEWAY};
use crate::fixture::{REVIEWER, WORKER, run};

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[tokio::test]
async fn people_call_under_their_groups_and_keep_their_tasks_apart() {
    let company = Company::start().await;
    for person in ["support", "finance-1"] {
        company.sign_in(person).await;
    }
    assert_eq!(
        company.run("support", &["call", "worker", "who"]).await.exits(0).stdout,
        "user:corp/support\n"
    );
    company.run("support", &["call", "worker", "guarded"]).await.exits(3).says("only for finance");
    company.run("finance-1", &["call", "worker", "guarded"]).await.exits(0);
    for target in [WORKER, "tag:any", "..", "worker/../archive"] {
        company.run("support", &["call", target, "who"]).await.exits(2).says("give the name");
    }
    company.run("support", &["call", "nobody", "who"]).await.exits(4).says("nobody");

    let ask = async || company.run("support", &["call", "worker", "greet", "--json"]).await.exits(5).json();
    let (first, second) = (ask().await, ask().await);
    let (first, second) = (text(&first["id"]), text(&second["id"]));
    let waiting = ["task", "list", "worker", "--state", "input-required", "--json"];
    assert_eq!(company.run("support", &waiting).await.exits(0).json().as_array().unwrap().len(), 2);
    assert_eq!(company.run("finance-1", &waiting).await.exits(0).json(), json!([]));
    for verb in ["get", "watch", "cancel"] {
        company.run("finance-1", &["task", verb, "worker", first]).await.exits(2);
    }
    company.run("support", &["task", "get", "worker", first]).await.exits(5);
    let answer = ["call", "worker", "greet", "--task-id", first, "--text", "Ada"];
    assert_eq!(company.run("support", &answer).await.exits(0).stdout, "Hello, Ada\n");
    assert!(
        company
            .run("support", &["task", "cancel", "worker", second])
            .await
            .exits(0)
            .stdout
            .contains("CANCELED")
    );
}

#[tokio::test]
async fn only_the_flag_wins_over_a_config() {
    let company = Company::start().await;
    company.sign_in("support").await;
    let config = company.operator().display().to_string();
    let (by_config, by_gateway) =
        (("WEAVE_CONFIG", config.as_str()), ("WEAVE_GATEWAY", company.url.as_str()));
    for (variables, flags, seen) in [
        (&[by_config][..], &[][..], REVIEWER),
        (&[by_config, by_gateway], &[], REVIEWER),
        (&[by_gateway], &["--config", &config], REVIEWER),
        (&[by_gateway], &[], "user:corp/support"),
        (&[by_config], &["--gateway", &company.url], "user:corp/support"),
    ] {
        let mut call = company.command("support", &["call", "worker", "who"]);
        assert_eq!(run(call.args(flags).envs(variables.iter().copied())).await.exits(0).stdout.trim(), seen);
    }
    let both = ["call", "worker", "who", "--config", &config, "--gateway", &company.url];
    company.run("support", &both).await.exits(2).says("does not go with --config");
    company.run("support", &["approvals", "list", "--config", &config]).await.exits(2).says("name the agent");
}

#[tokio::test]
async fn approvers_list_every_agents_requests_and_decide() {
    let company = Company::start().await;
    for person in ["support", "finance-1", "finance-2"] {
        company.sign_in(person).await;
    }
    for (agent, quorum) in [("worker", "2"), ("archive", "1")] {
        company.run("support", &["call", agent, "refund", "--data", quorum]).await.exits(5);
    }
    let list = ["approvals", "list", "--json"];
    assert_eq!(company.run("support", &list).await.exits(0).json(), json!([]));
    let open = company.run("finance-1", &list).await.exits(0).json();
    assert_eq!(json!([open[0]["agent"], open[1]["agent"], open[2]]), json!(["worker", "archive", null]));
    let status = company.run("finance-1", &["login", "--status"]).await.exits(0).stdout;
    assert!(status.contains("wait at archive, worker"), "{status}");
    let shown = company.run("finance-1", &["approvals", "list", "worker"]).await.exits(0).stdout;
    assert!(shown.contains("user:corp/support") && !shown.contains(text(&open[1]["id"])), "{shown}");

    let approve = ["approvals", "approve", "worker", text(&open[0]["id"])];
    company.run("support", &approve).await.exits(3);
    assert!(company.run("finance-1", &approve).await.exits(0).stdout.contains("1 more person"));
    company.run("finance-2", &approve).await.exits(0);
    let ended = company.run("support", &["task", "watch", "worker", text(&open[0]["task_id"])]).await;
    assert_eq!(ended.exits(0).stdout, "true\n");

    company.worker.stop().await;
    let rest = company.run("finance-1", &["approvals", "list"]).await;
    assert!(
        rest.exits(4).says("1 agent(s) gave the gateway no answer").stdout.contains(text(&open[1]["id"]))
    );
}

#[tokio::test]
async fn a_chain_that_has_expired_is_renewed_when_its_person_returns() {
    const LIFETIME: Duration = Duration::from_secs(6);
    let (ca, dir) = (DevCa::new("example.org".parse().unwrap()).unwrap(), TempDir::new_in("/tmp").unwrap());
    let api = WorkloadServer::builder(ca.clone(), GATEWAY.parse().unwrap()).lifetime(LIFETIME);
    let api = api.bind(dir.path().join("api.sock")).await.unwrap();
    let company =
        Company::under(ca, |config| config["identity"] = json!({"spiffe_endpoint": api.endpoint()})).await;
    for person in ["support", "finance-1"] {
        company.sign_in(person).await;
    }
    let task = company.run("support", &["call", "worker", "file", "--json"]).await.exits(5).json();
    sleep(LIFETIME + Duration::from_secs(1)).await;
    let open = company.run("finance-1", &["approvals", "list", "worker", "--json"]).await.exits(0).json();
    company.run("finance-1", &["approvals", "approve", "worker", text(&open[0]["id"])]).await.exits(0);

    let operator = company.operator();
    let waits = async {
        let mut list = company.command("operator", &["operator", "list", "worker"]);
        list.env("WEAVE_CONFIG", operator);
        while !run(&mut list).await.exits(0).stdout.contains("waits for renewal") {}
    };
    tokio::time::timeout(Duration::from_secs(30), waits).await.unwrap();
    let ended = company.run("support", &["task", "watch", "worker", text(&task["id"])]).await;
    assert_eq!(ended.exits(0).stdout, "user:corp/support\n");
}
