use std::{fs, sync::Arc, time::Duration};

use serde_json::{Value, json};
use weave::{
    SetupError,
    a2a::{ErrorKind, ListTasks},
    prelude::*,
    tasks::MemoryStore,
};

use crate::fixture::{MINIMAL, Site, with_environment};

fn worker(site: &Site, tasks: Value) -> Agent {
    let mut settings = site.settings("worker");
    settings["tasks"] = tasks;
    let visit = |context: Context, _: NoInput| async move {
        context.memory(Scope::Agent).update("visits", |visits: &mut u32| *visits += 1).await
    };
    Agent::from_value(settings).unwrap().capability(Capability::new("visit", visit))
}

async fn visit(site: &Site, worker: &RunningAgent) -> u32 {
    site.client("caller", worker).await.call("worker", "visit", &json!({})).await.unwrap()
}

async fn stored_tasks(site: &Site, worker: &RunningAgent) -> usize {
    let client = site.client("caller", worker).await.client("worker").unwrap();
    client.list_tasks(ListTasks::default()).await.unwrap().tasks.len()
}

/// The visits and the tasks that an agent has after a visit in each of two lives.
async fn after_a_restart(site: &Site, agent: impl Fn() -> Agent) -> (u32, usize) {
    let mut counts = (0, 0);
    for _ in 0..2 {
        let worker = agent().start().await.unwrap();
        counts = (visit(site, &worker).await, stored_tasks(site, &worker).await);
        worker.stop().await;
    }
    counts
}

#[tokio::test]
async fn by_default_tasks_and_memory_outlast_a_restart() {
    let site = Site::new();
    assert_eq!(after_a_restart(&site, || worker(&site, json!({}))).await, (2, 2));
    assert!(site.path("worker/tasks.db").is_file());
}

#[tokio::test]
async fn the_store_in_memory_keeps_nothing_and_makes_no_file() {
    let site = Site::new();
    assert_eq!(after_a_restart(&site, || worker(&site, json!({"store": "memory"}))).await, (1, 1));
    assert!(!site.path("worker/tasks.db").exists());
}

#[tokio::test]
async fn beside_an_injected_task_log_records_stay_in_the_configured_store() {
    let site = Site::new();
    let agent = || worker(&site, json!({})).task_log(Arc::new(MemoryStore::default()));
    assert_eq!(after_a_restart(&site, agent).await, (2, 1));
}

#[tokio::test]
async fn an_ended_task_goes_once_its_retention_is_over() {
    let site = Site::new();
    let worker = worker(&site, json!({"retention_seconds": 1})).start().await.unwrap();
    visit(&site, &worker).await;
    let pruned = async {
        while stored_tasks(&site, &worker).await > 0 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), pruned).await.unwrap();
}

#[tokio::test]
async fn a_caller_at_its_quota_is_refused_across_a_restart_until_its_tasks_are_pruned_and_others_are_served()
{
    let site = Site::new();
    let start = async |retention: Value| {
        worker(&site, json!({"max_bytes_per_caller": 200_000, "retention_seconds": retention}))
            .start()
            .await
            .unwrap()
    };
    let send = async |caller, worker: &RunningAgent| {
        let client = site.client(caller, worker).await.client("worker").unwrap();
        let mut message = Message::user(json!({})).with_skill("visit");
        message.metadata.insert("padding".into(), "x".repeat(60_000).into());
        client.send_message(message).await
    };
    let worker = start(json!("forever")).await;
    for _ in 0..4 {
        send("caller", &worker).await.unwrap();
    }
    let refusal = send("caller", &worker).await.unwrap_err();
    assert!(
        refusal.message().contains("quota of 200000 bytes") && refusal.retry_after().is_some(),
        "{refusal}"
    );
    send("other", &worker).await.unwrap();
    assert_eq!(stored_tasks(&site, &worker).await, 4);
    worker.stop().await;
    drop(worker);

    let worker = start(json!("forever")).await;
    assert_eq!(send("caller", &worker).await.unwrap_err().kind(), ErrorKind::RateLimited);
    worker.stop().await;
    drop(worker);

    let worker = start(json!(1)).await;
    let served = async {
        while send("caller", &worker).await.is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), served).await.unwrap();
}

#[tokio::test]
async fn a_callers_memory_stops_growing_at_its_quota_and_can_still_be_removed() {
    let site = Site::new();
    let fill = |context: Context, _: NoInput| async move {
        let (memory, value) = (context.memory(Scope::Caller), "x".repeat(30_000));
        let mut refusals = Vec::new();
        for key in ["a", "b", "c", "d", "e", "a"] {
            refusals.push(memory.set(key, &value).await.err().map(|error| error.to_string()));
        }
        memory.remove("b").await?;
        memory.set("e", &value).await.map(|()| refusals)
    };
    let worker =
        worker(&site, json!({"max_bytes_per_caller": 400_000})).capability(Capability::new("fill", fill));
    let worker = worker.start().await.unwrap();
    for caller in ["caller", "other"] {
        let refusals: Value =
            site.client(caller, &worker).await.call("worker", "fill", &json!({})).await.unwrap();
        let refusal = "the caller's memory has reached its quota of 100000 bytes";
        assert_eq!(refusals, json!([null, null, null, null, refusal, null]));
    }
}

#[test]
fn a_quota_is_bytes_or_unlimited() {
    for (quota, is_valid) in [("100000000000", true), ("unlimited", true), ("0", false), ("4GB", false)] {
        let loaded = Site::new().load(&format!("{MINIMAL}tasks: {{max_bytes_per_caller: {quota}}}"));
        assert_eq!(loaded.is_ok(), is_valid, "{quota}");
    }
}

#[test]
fn each_store_takes_its_own_keys() {
    for keys in ["store: 'postgresql://db', lease_seconds: 2.5", "store: memory, max_finished: 5"] {
        Site::new().load(&format!("{MINIMAL}tasks: {{{keys}}}")).unwrap();
    }
}

#[test]
fn retention_is_seconds_or_forever_in_a_file_or_a_variable() {
    for retention in ["60", "1.5", "forever"] {
        Site::new().load(&format!("{MINIMAL}tasks: {{retention_seconds: {retention}}}")).unwrap();
    }
    with_environment(&[("WEAVE_TASKS__RETENTION_SECONDS", "60")], || {
        drop(Site::new().load(MINIMAL).unwrap())
    });
}

#[tokio::test]
async fn checks_and_clients_leave_the_store_alone() {
    let site = Site::new();
    for store in ["sqlite", "postgres://me:hunter2@%2Fabsent/weave"] {
        let agent = worker(&site, json!({"store": store}));
        assert_eq!(agent.config().check().unwrap(), [""; 0]);
        agent.config().enforcer().unwrap();
        agent.config().outbound().await.unwrap();
        assert!(!format!("{agent:?}").contains("hunter2"));
    }
    assert!(!site.path("worker/tasks.db").exists());
}

#[tokio::test]
async fn a_file_that_is_no_store_stops_the_start_and_is_left_as_it_was() {
    let site = Site::new();
    fs::create_dir(site.path("worker")).unwrap();
    let notes = "notes\n".repeat(1000);
    let file = site.write("worker/tasks.db", &notes);
    let error = worker(&site, json!({})).start().await.unwrap_err();
    assert!(matches!(error, SetupError::Store(_)), "{error}");
    let message = format!("{:?}", Error::from(error));
    assert!(message.contains("`tasks.store`") && message.contains("tasks.db"), "{message}");
    assert_eq!(fs::read_to_string(file).unwrap(), notes);
}

#[tokio::test]
async fn a_database_that_cannot_be_opened_stops_the_start_without_showing_its_password() {
    let site = Site::new();
    let nowhere = site.path("no-database");
    for rest in ["", "&sslmode=sometimes", "&port=none"] {
        let url = format!("postgres://me:hunter2@localhost/weave?host={}{rest}", nowhere.display());
        let error = worker(&site, json!({"store": url})).start().await.unwrap_err();
        assert!(matches!(error, SetupError::Store(_)), "{error}");
        let message = format!("{error:?}") + &format!("{:?}", Error::from(error));
        assert!(!message.contains("hunter2"), "{message}");
    }
}
