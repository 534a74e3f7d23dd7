use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use weave::{Config, a2a::Message};

use crate::fixture::{HOSTILE, World, finish};

async fn start(world: &World, arguments: &[&str]) -> String {
    let ran = world.run(&[&["--json", "call", "worker"], arguments].concat()).await;
    ran.json()["id"].as_str().unwrap().to_owned()
}

async fn listed(world: &World, flags: &[&str]) -> Vec<Value> {
    let tasks = world.run(&[&["--json", "task", "list", "worker"], flags].concat()).await.exits(0).json();
    tasks.as_array().unwrap().iter().map(|task| task["id"].clone()).collect()
}

#[tokio::test]
async fn get_and_watch_show_an_ended_task_and_exit_as_its_call_did() {
    let world = World::new().await;
    let (done, failed) = (start(&world, &["count"]).await, start(&world, &["fail", "--text", HOSTILE]).await);
    for command in ["get", "watch"] {
        assert!(world.run(&["task", command, "worker", &done]).await.exits(0).stdout.ends_with("123\n"));
        let task = world.run(&["task", command, "worker", &done, "--json"]).await.exits(0).json();
        assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED");
        world.run(&["task", command, "worker", &failed]).await.exits(1).says(r"failed: a\u{1b}[2J");
    }
}

#[tokio::test]
async fn an_unknown_task_exits_2() {
    let world = World::new().await;
    for command in ["get", "watch", "cancel"] {
        world.run(&["task", command, "worker", "nothing"]).await.exits(2).says("task not found");
    }
}

#[tokio::test]
async fn watch_outlasts_a_wait_for_input() {
    let world = World::new().await;
    let task = start(&world, &["greet"]).await;
    world.run(&["task", "get", "worker", &task]).await.exits(5).says("Who is there?");

    let mut watcher = world.command(&["task", "watch", "worker", &task]).spawn().unwrap();
    let mut notes = BufReader::new(watcher.stderr.take().unwrap()).lines();
    assert_eq!(notes.next_line().await.unwrap().unwrap(), "waiting for input: Who is there?");
    world.run(&["call", "worker", "greet", "--task-id", &task, "--text", "Ada"]).await.exits(0);
    assert_eq!(finish(watcher).await.exits(0).stdout, "Hello, Ada\n");
}

#[tokio::test]
async fn watch_exits_5_if_the_task_still_waits_when_time_runs_out() {
    let world = World::new().await;
    let task = start(&world, &["greet"]).await;
    world.run(&["task", "watch", "worker", &task, "--timeout", "8"]).await.exits(5).says("to answer:");
}

#[tokio::test]
async fn cancel_ends_a_running_task_once() {
    let world = World::new().await;
    let mut call = world.command(&["call", "worker", "hang"]).spawn().unwrap();
    let mut lines = BufReader::new(call.stdout.take().unwrap()).lines();
    let task = lines.next_line().await.unwrap().unwrap();
    assert!(world.run(&["task", "get", "worker", &task]).await.exits(0).stdout.contains("WORKING"));
    assert!(world.run(&["task", "cancel", "worker", &task]).await.exits(0).stdout.contains("CANCELED"));
    finish(call).await.exits(1);
    world.run(&["task", "cancel", "worker", &task]).await.exits(1);
}

#[tokio::test]
async fn list_follows_pages_and_filters() {
    let world = World::new().await;
    assert_eq!(listed(&world, &[]).await, [] as [Value; 0]);
    let waiting = start(&world, &["greet"]).await;
    let planner = Config::from_file(world.dir.path().join("planner.json")).unwrap().outbound().await.unwrap();
    for _ in 0..104 {
        let mut message = Message::user(json!({})).with_skill("mirror");
        message.context_id = Some("many".into());
        planner.client("worker").unwrap().send_message(message).await.unwrap();
    }
    drop(planner);

    assert_eq!(listed(&world, &[]).await.len(), 105);
    assert_eq!(listed(&world, &["--context-id", "many"]).await.len(), 104);
    assert_eq!(listed(&world, &["--state", "input-required"]).await, [json!(waiting)]);
    assert_eq!(listed(&world, &["--since", "2999-01-01T00:00:00Z"]).await.len(), 0);
    let some = world.run(&["task", "list", "worker", "--limit", "3"]).await.exits(0).says("raise --limit");
    assert_eq!(some.stdout.lines().count(), 3);
    world.run(&["task", "list", "worker", "--state", "busy"]).await.exits(2).says("input-required");
}
