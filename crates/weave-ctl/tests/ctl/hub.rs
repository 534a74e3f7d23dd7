//! `weave hub`, under the starter policy and on SQLite, with the planner as its operator.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    time::timeout,
};
use weave::{
    Config,
    agent::{base_card, sign_card},
    hub::{Query, Registration},
};

use crate::fixture::{HOSTILE, PATIENCE, PLANNER, WORKER, World, config, finish, weave};

const POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../policies/hub/policy.rego");

fn settings(world: &World) -> Value {
    let mut settings = config(&world.ca, world.dir.path(), "spiffe://example.org/agent/hub");
    let data = world.write("hub-data.json", json!({"operators": [PLANNER]}).to_string());
    settings["authorization"]["policy_files"] = json!([POLICY]);
    settings["authorization"]["data_files"] = json!([data]);
    settings["server"] = json!({"host": "127.0.0.1", "port": 0});
    settings["hub_server"] = json!({"operators": [PLANNER], "heartbeat_seconds": 600});
    settings
}

async fn start(world: &mut World) -> Child {
    start_with(world, settings(world)).await
}

async fn start_with(world: &mut World, settings: Value) -> Child {
    let file = world.write("hub.json", settings.to_string());
    let mut child = weave(&["hub", "--config"]).arg(file).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().expect("it ended early");
    world.planner["hub"] = json!({"address": line.strip_prefix("listening on https://").unwrap()});
    child
}

/// Registers the reviewer, who is no operator, and gives its config.
async fn reviewer(world: &World) -> String {
    let mut settings = config(&world.ca, world.dir.path(), "spiffe://example.org/agent/reviewer");
    settings["hub"] = world.planner["hub"].clone();
    let file = world.write("reviewer.json", settings.to_string());
    let config = Config::from_file(&file).unwrap();
    let mut card = base_card(config.spiffe_id(), "https://127.0.0.1:9");
    card.version = HOSTILE.into();
    let card = sign_card(card, &config.identity().await.unwrap()).unwrap();
    let registration = Registration::new(&card, "a", "127.0.0.1:9".parse().unwrap());
    config.hub_client().await.unwrap().register(&registration).await.unwrap();
    file.display().to_string()
}

#[tokio::test]
async fn an_operator_steers_and_what_it_set_outlasts_a_kill() {
    let mut world = World::new().await;
    let mut hub = start(&mut world).await;
    let reviewer = reviewer(&world).await;
    world
        .run(&["hub", "trust", "reviewer", "100", "--config", &reviewer])
        .await
        .exits(3)
        .says("only operators");

    for command in [
        &["grant", "reviewer", "read", "write"][..],
        &["revoke", "reviewer", "write"],
        &["trust", "reviewer", "60"],
        &["suspend", "reviewer", "--reason", "it leaks"],
    ] {
        assert_eq!(world.run(&[&["hub"], command].concat()).await.exits(0).stderr, "");
    }
    world.run(&["hub", "trust", WORKER, "5"]).await.exits(0).says("is not registered");
    world.run(&["hub", "suspend", "reveiwer"]).await.exits(2).says("no agent has it");
    world.run(&["hub", "resume", "reveiwer"]).await.exits(0);
    world.run(&["hub", "trust", WORKER, "101"]).await.exits(2).says("0 to 100");
    hub.kill().await.unwrap();
    world.run(&["hub", "agents"]).await.exits(4);

    let hub = start(&mut world).await;
    let rows = world.run(&["hub", "agents"]).await.exits(0).stdout;
    assert!(rows.starts_with("spiffe://example.org/agent/reviewer  healthy   1/1 up"), "{rows}");
    assert!(rows.ends_with("trust 60, granted read, suspended: it leaks\n"), "{rows}");
    assert!(!rows.trim_end().contains(char::is_control), "{rows:?}");
    let resumed = world.run(&["hub", "resume", "reviewer", "--json"]).await.exits(0).json();
    assert_eq!((&resumed["suspension"], &resumed["changedBy"]), (&Value::Null, &json!(PLANNER)));
    world.run(&["hub", "trust", WORKER, "none"]).await.exits(0);
    assert_eq!(world.run(&["hub", "standing", "--json"]).await.exits(0).json(), json!([resumed]));
    let person = world.run(&["hub", "suspend", "user:corp/auth0|1"]).await.exits(0);
    assert!(
        person.stdout.starts_with("user:corp/auth0|1  ") && person.stderr.is_empty(),
        "{}",
        person.stdout
    );

    kill_process(Pid::from_raw(hub.id().unwrap().try_into().unwrap()).unwrap(), Signal::TERM).unwrap();
    finish(hub).await.exits(0);
}

#[tokio::test]
async fn the_console_reads_the_hub_as_the_operator_until_it_is_told_to_stop() {
    let mut world = World::new().await;
    let _hub = start(&mut world).await;
    let mut console = world.command(&["console"]).spawn().unwrap();
    let mut lines = BufReader::new(console.stdout.as_mut().unwrap()).lines();
    let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().expect("it ended early");
    crate::console::assert_operates(line.strip_prefix("console at ").unwrap()).await;
    kill_process(Pid::from_raw(console.id().unwrap().try_into().unwrap()).unwrap(), Signal::TERM).unwrap();
    finish(console).await.exits(0);
}

#[tokio::test]
async fn the_config_bounds_the_hubs_connections() {
    let mut world = World::new().await;
    let mut settings = settings(&world);
    settings["hub_server"]["max_connections"] = json!(1);
    let _hub = start_with(&mut world, settings).await;
    let holder = Config::from_file(world.write("holder.json", world.planner.to_string())).unwrap();
    let holder = holder.hub_client().await.unwrap();
    holder.discover(&Query::default()).await.unwrap();
    world.run(&["hub", "agents"]).await.exits(4);
    holder.discover(&Query::default()).await.unwrap();
}

#[tokio::test]
async fn a_config_that_will_not_do_is_told_which_key_to_mend() {
    let world = World::new().await;
    world.run(&["hub"]).await.exits(2).says("no `hub_server` section");
    world.run(&["hub", "agents"]).await.exits(2).says("hub: {address");
    for (section, value, problem) in [
        ("hub_server", json!({"operators": []}), "hub_server.operators"),
        (
            "hub_server",
            json!({"operators": [PLANNER], "heartbeat_seconds": 3601}),
            "hub_server.heartbeat_seconds",
        ),
        ("hub", json!({"address": "127.0.0.1:9"}), "no place in the config of the hub"),
    ] {
        let mut settings = settings(&world);
        settings[section] = value;
        let file = world.write("hub.json", settings.to_string());
        world.run(&["hub", "--config", file.to_str().unwrap()]).await.exits(2).says(problem);
    }
}

#[tokio::test]
async fn a_replay_under_the_same_policy_finds_no_change_in_a_members_log() {
    let mut world = World::new().await;
    let _hub = start(&mut world).await;
    let mut settings = config(&world.ca, world.dir.path(), "spiffe://example.org/agent/member");
    settings["hub"] = world.planner["hub"].clone();
    settings["server"] = json!({"host": "127.0.0.1", "port": 0});
    let file = world.write("member.json", settings.to_string());
    let idle = weave::prelude::Capability::new("idle", |_, text: String| async { Ok(text) });
    let member = weave::Agent::from_file(&file).unwrap().capability(idle).start().await.unwrap();
    let watching = async {
        while !world.audit_log("member").contains("WatchStanding") {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, watching).await.unwrap();
    member.stop().await;

    // Version 0.1.0 put these down to the policy.
    let log = world.audit_log("member");
    world.write("old.jsonl", log.replace(r#""decided_by":"guard""#, r#""decided_by":"policy""#));
    for log in ["member.jsonl", "old.jsonl"] {
        let replay = ["authz", "replay", log, "--json", "--config", file.to_str().unwrap()];
        let report = world.run(&replay).await.json();
        assert_eq!(report["changed"], json!([]));
        assert!(report["counts"]["not_policy"].as_u64() > Some(0), "{report}");
    }
}
