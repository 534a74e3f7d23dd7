//! The routes behind an agent's Tasks view. No hub runs in these tests.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use weave_agent::{Error, RetryPolicy};

use super::*;

const ABOUT_ONE_TASK: [&str; 4] = ["task", "task-payloads", "cancel-task", "rerun-task"];

/// A worker whose operators are `user/operator*`. Only `user/operator` may read payloads.
struct Site {
    fleet: Fleet,
    desk: Desk,
    bank_is_open: Arc<AtomicBool>,
    _worker: RunningAgent,
}

impl Site {
    async fn open() -> Self {
        let (fleet, bank_is_open) = (Fleet::new(), Arc::new(AtomicBool::new(false)));
        let is_open = bank_is_open.clone();
        let pay = move |ctx: Context, order: Value| {
            let is_open = is_open.load(Ordering::Relaxed);
            async move {
                ctx.step("check", |_| async { Ok(order) }).await?;
                ctx.step(
                    "pay",
                    |_| async move { is_open.then_some(()).ok_or_else(|| Error::failed("closed")) },
                )
                .await
            }
        };
        let nag = |ctx: Context, _: Value| async move {
            let policy = RetryPolicy::default().first_pause(Duration::from_secs(600));
            ctx.step_with_retry("nag", policy, |_| async { Err::<(), _>(Error::failed("busy")) }).await
        };
        let deploy = |ctx: Context, action: Value| async move {
            Ok(ctx
                .approval(Approval::of(&action).approvers("spiffe://example.org/user/*"))
                .await?
                .is_approved())
        };
        let party = fleet.party("worker");
        let builder = (party.builder())
            .capability(Capability::new("pay", pay).durable())
            .capability(Capability::new("nag", nag).durable())
            .capability(Capability::new("deploy", deploy).durable())
            .operators(["spiffe://example.org/user/operator*".parse().unwrap()])
            .payload_readers(["spiffe://example.org/user/operator".parse().unwrap()]);
        let _worker = party.start(builder).await;
        Self { desk: Desk::open(&fleet.operator()).await, fleet, bank_is_open, _worker }
    }

    /// Calls until the task fails or waits, and gives the body that names it.
    async fn begin(&self, capability: &str, input: Value) -> Value {
        match self.fleet.party("planner").outbound().call::<_, Value>("worker", capability, &input).await {
            Err(CallError::Failed(task) | CallError::Waiting(task)) => {
                json!({"agent": id("worker"), "id": task.id})
            }
            other => panic!("{other:?}"),
        }
    }

    async fn page(&self, filter: Value) -> Value {
        self.desk.ask("tasks", json!({"agent": id("worker"), "filter": filter})).await.unwrap()
    }

    async fn capabilities(&self, filter: Value) -> Vec<String> {
        let page = self.page(filter).await;
        page["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|task| task["capability"].as_str().unwrap().into())
            .collect()
    }

    async fn state(&self, task: &Value) -> Value {
        self.desk.ask("task", task.clone()).await.unwrap()["state"].take()
    }
}

#[tokio::test]
async fn each_filter_lists_its_tasks() {
    let site = Site::open().await;
    site.begin("pay", json!({})).await;
    site.begin("deploy", json!({})).await;
    let planner = site.fleet.party("planner").outbound();
    let _nagging = tokio::spawn(planner.call::<_, Value>("worker", "nag", &json!({})).into_future());
    until(async || site.capabilities(json!({"problem": "stuck"})).await == ["nag"]).await;

    assert_eq!(site.capabilities(json!({})).await, ["nag", "deploy", "pay"]);
    assert_eq!(site.capabilities(json!({"open": true})).await, ["nag", "deploy"]);
    assert_eq!(site.capabilities(json!({"state": "TASK_STATE_FAILED"})).await, ["pay"]);
    assert_eq!(site.capabilities(json!({"problem": "held"})).await, [""; 0]);
    let unknown = json!({"agent": id("worker"), "filter": {"problem": "slow"}});
    assert_eq!(site.desk.ask("tasks", unknown).await, Err(422));
}

#[tokio::test]
async fn every_task_is_on_one_page() {
    let site = Site::open().await;
    let planner = site.fleet.party("planner").outbound();
    for _ in 0..201 {
        planner.call::<_, Value>("worker", "pay", &json!({})).await.unwrap_err();
    }
    let first = site.page(json!({})).await;
    let last = site.page(json!({"pageToken": first["nextPageToken"]})).await;
    assert_eq!(last["nextPageToken"], "");
    let tasks = [&first, &last].map(|page| page["tasks"].as_array().unwrap());
    assert_eq!(tasks.map(Vec::len), [200, 1]);
    assert!(tasks[0].iter().all(|task| task["id"] != tasks[1][0]["id"]));
}

#[tokio::test]
async fn payloads_take_a_further_right_and_come_as_exact_text() {
    let site = Site::open().await;
    let input = json!({"iban": 9_007_199_254_740_993_u64});
    let (paying, deploying) = (site.begin("pay", input.clone()).await, site.begin("deploy", input).await);
    let junior = Desk::open(&site.fleet.party("user/operator-junior")).await;
    for task in [&paying, &deploying] {
        assert!(!junior.ask("task", task.clone()).await.unwrap().to_string().contains("iban"));
        assert_eq!(junior.ask("task-payloads", task.clone()).await, Err(403));
    }

    let text = "{\n  \"iban\": 9007199254740993\n}";
    let shown = site.desk.ask("task-payloads", deploying).await.unwrap();
    assert_eq!(shown["payloads"]["input"]["value"], text);
    assert_eq!(shown["approvals"][0]["action"]["value"], text);
    let shown = site.desk.ask("task-payloads", paying).await.unwrap();
    assert!(shown["steps"][0]["result"]["value"].as_str().unwrap().contains("9007199254740993"), "{shown}");

    let long = json!({"note": "x".repeat(200 << 10)});
    let shown = site.desk.ask("task-payloads", site.begin("pay", long.clone()).await).await.unwrap();
    assert!(shown["payloads"]["input"]["value"].as_str() == Some(&long.to_string()), "it is not indented");
    assert!(shown["steps"][0]["result"]["tooLarge"].is_u64());
}

#[tokio::test]
async fn one_who_is_not_listed_is_refused_and_changes_nothing() {
    let site = Site::open().await;
    let task = site.begin("deploy", json!({})).await;
    let guest = Desk::open(&site.fleet.party("user/guest")).await;
    let reply = guest.send("POST /api/tasks", &[], &json!({"agent": id("worker")}).to_string()).await;
    assert!(reply.status == 403 && reply.body.contains("tasks.operators"), "{}", reply.body);
    for route in ABOUT_ONE_TASK {
        assert_eq!(guest.ask(route, task.clone()).await, Err(403), "{route}");
    }
    assert_eq!(site.state(&task).await, "TASK_STATE_AUTH_REQUIRED");
}

#[tokio::test]
async fn an_open_task_is_canceled_and_a_failed_one_is_run_again() {
    let site = Site::open().await;
    let (failed, open) = (site.begin("pay", json!({})).await, site.begin("deploy", json!({})).await);
    assert_eq!(site.desk.ask("cancel-task", failed.clone()).await, Err(409));
    assert_eq!(site.desk.ask("rerun-task", open.clone()).await, Err(409));
    for route in ABOUT_ONE_TASK {
        assert_eq!(
            site.desk.ask(route, json!({"agent": id("worker"), "id": "none"})).await,
            Err(404),
            "{route}"
        );
    }

    assert_eq!(site.desk.ask("cancel-task", open).await.unwrap()["state"], "TASK_STATE_CANCELED");
    site.bank_is_open.store(true, Ordering::Relaxed);
    site.desk.ask("rerun-task", failed.clone()).await.unwrap();
    until(async || site.state(&failed).await == "TASK_STATE_COMPLETED").await;
}
