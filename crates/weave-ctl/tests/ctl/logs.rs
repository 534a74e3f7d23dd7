//! `weave logs`, against an agent in a process of its own, since a process has one log.

use std::{env, process::Stdio, thread};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};
use weave::prelude::*;

use crate::fixture::{HOSTILE, PATIENCE, PLANNER, WORKER, World, config};

const CONFIG_VARIABLE: &str = "LOGGING_AGENT_CONFIG";
const REVIEWER: &str = "spiffe://example.org/agent/reviewer";

/// Runs the agent, if this process was started to.
async fn play_if_asked() {
    let Some(file) = env::var_os(CONFIG_VARIABLE) else { return };
    let say = Capability::new("say", |_: Context, text: String| async move {
        tracing::info!(said = true, "noted");
        tracing::error!(said = true, "{text}");
        Ok(())
    });
    Agent::from_file(file).unwrap().capability(say).run().await.unwrap();
    std::process::exit(0);
}

/// Makes this test, run again, the planner's peer `reviewer`.
async fn start(world: &mut World, port: u16) -> (Child, u16) {
    let mut settings = config(&world.ca, world.dir.path(), REVIEWER);
    settings["server"] = json!({"host": "127.0.0.1", "port": port});
    settings["tasks"] = json!({"store": "memory"});
    settings["observability"] = json!({"logging": {"readers": [PLANNER]}});
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--quiet", "--exact", thread::current().name().unwrap()]);
    command.env(CONFIG_VARIABLE, world.write("reviewer.json", settings.to_string()));
    let mut agent = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(agent.stdout.take().unwrap()).lines();
    let address = next_record(&mut log, "listening").await["address"].take();
    world.planner["peers"]["reviewer"] = json!({"address": address});
    (agent, address.as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap())
}

async fn next_record(lines: &mut Lines<BufReader<ChildStdout>>, message: &str) -> Value {
    loop {
        let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().expect("it ended early");
        if let Some(record) = line.parse::<Value>().ok().filter(|record| record["message"] == message) {
            return record;
        }
    }
}

/// Gives the task's ID.
async fn say(world: &World, text: &str) -> String {
    let task = world.run(&["call", "reviewer", "say", "--text", text, "--json"]).await.exits(0).json();
    task["id"].as_str().unwrap().to_owned()
}

async fn said(world: &World, flags: &[&str]) -> Vec<Value> {
    let records = world.run(&[&["logs", "reviewer", "--json"], flags].concat()).await.exits(0).json();
    let said = records.as_array().unwrap().iter().filter(|record| record["said"] == true);
    said.map(|record| record["message"].clone()).collect()
}

#[tokio::test]
async fn it_shows_the_tail_by_level_and_task_as_inert_text_or_json() {
    play_if_asked().await;
    let mut world = World::new().await;
    let _agent = start(&mut world, 0).await;
    let first = say(&world, "first").await;
    let hostile = say(&world, HOSTILE).await;

    assert_eq!(said(&world, &[]).await, ["noted", "first", "noted", HOSTILE]);
    assert_eq!(said(&world, &["--task", &first]).await, ["noted", "first"]);
    assert_eq!(said(&world, &["--level", "error", "--tail", "1"]).await, [HOSTILE]);

    let shown =
        world.run(&["logs", "reviewer", "--task", &hostile, "--level", "error"]).await.exits(0).stdout;
    assert!(shown.contains(" ERROR ") && shown.contains(&format!("task_id={hostile}")), "{shown}");
    assert!(shown.contains("a\\u001b[2J") && !shown.trim_end().contains(char::is_control), "{shown:?}");
    world.run(&["logs", "reviewer", "--tail", "50001"]).await.exits(2).says("at most 50000");
}

#[tokio::test]
async fn it_follows_through_a_restart_until_policy_stops_allowing_it() {
    play_if_asked().await;
    let mut world = World::new().await;
    let (mut agent, port) = start(&mut world, 0).await;
    // The follower holds its audit file open while the other commands run.
    let audit = world.planner["authorization"]["audit"].take();
    world.planner["authorization"]["audit"] = json!({"destination": "file:follower.jsonl"});
    let mut follower = world.command(&["logs", "reviewer", "--follow", "--json"]).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    next_record(&mut lines, "listening").await;
    world.planner["authorization"]["audit"] = audit;
    let task = say(&world, "live").await;
    assert_eq!(next_record(&mut lines, "live").await["task_id"], task);

    agent.kill().await.unwrap();
    let _agent = start(&mut world, port).await;
    say(&world, "again").await;
    next_record(&mut lines, "again").await;

    world.write("policy.rego", "package test\nallow if input.direction == \"outbound\"\n");
    assert_eq!(timeout(PATIENCE, follower.wait()).await.unwrap().unwrap().code(), Some(3));
}

#[tokio::test]
async fn an_agent_that_keeps_no_log_says_so_to_a_reader_alone() {
    let mut world = World::new().await;
    world.run(&["logs", "worker"]).await.exits(3).says("observability.logging.readers");
    world.write("policy.rego", "package test\nallow := true\n");
    let peers = world.planner["peers"].take();
    world.planner = config(&world.ca, world.dir.path(), WORKER);
    world.planner["authorization"]["audit"] = json!({"destination": "file:itself.jsonl"});
    let port = peers["worker"]["address"].as_str().unwrap().rsplit(':').next().unwrap();
    world.planner["server"] = json!({"host": "127.0.0.1", "port": port});
    let reloaded = async {
        loop {
            match world.run(&["logs"]).await {
                ran if ran.status == 3 => {}
                ran => return ran,
            }
        }
    };
    timeout(PATIENCE, reloaded).await.unwrap().exits(1).says("does not serve its log");
}
