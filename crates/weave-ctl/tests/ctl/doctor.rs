//! `weave doctor`, and the other commands that help to find a fault.

mod health;
mod mistakes;
mod terminal;

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tokio::net::TcpSocket;
use weave::prelude::*;
use weave_dev::DevCa;

use crate::fixture::{PLANNER, WORKER, World, config, run, weave};

/// A world whose planner could also be started as an agent.
async fn world() -> World {
    let mut world = World::new().await;
    world.planner["server"] = json!({"host": "127.0.0.1", "port": 0});
    world
}

/// Bound but not listening: connections are refused, and nobody else can take the port.
fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in: {text}");
    }
}

fn statuses(report: &Value) -> Vec<(&str, &str)> {
    let checks = report["checks"].as_array().unwrap().iter();
    checks.map(|found| (found["check"].as_str().unwrap(), found["status"].as_str().unwrap())).collect()
}

/// What the doctor prints, once `check` is seen to be the only one that fails.
async fn failure_of(world: &World, check: &str) -> String {
    let (mut text, mut json) = (world.command(&["doctor"]), world.command(&["doctor", "--json"]));
    let (text, json) = tokio::join!(run(&mut text), run(&mut json));
    let report = json.exits(1).json();
    let mut failed = statuses(&report);
    failed.retain(|(_, status)| *status == "failed");
    assert_eq!((&report["ok"], failed), (&json!(false), vec![(check, "failed")]), "{report:#}");
    text.exits(1).stdout
}

fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(
            |path| {
                if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
            },
        )
        .collect()
}

#[tokio::test]
async fn a_sound_setup_passes_and_nothing_is_written() {
    let world = world().await;
    let mut doctor = world.command(&["doctor", "--json", "--timeout", "60"]);
    // The peer records the doctor's handshake in its own log.
    let ours = || {
        Vec::from_iter(
            files(world.dir.path()).into_iter().filter(|(path, _)| !path.ends_with("worker.jsonl")),
        )
    };
    let before = ours();
    let report = run(&mut doctor).await.exits(0).json();
    let checks = ["config", "identity", "policy", "audit", "store", "port", "peer worker"];
    assert_eq!(statuses(&report), checks.map(|check| (check, "ok")), "{report:#}");
    assert_eq!(ours(), before);
}

#[tokio::test]
async fn a_running_agent_is_recognised_and_left_alone() {
    let mut world = world().await;
    let echo = Capability::new("echo", |_: Context, text: String| async { Ok(text) });
    let agent = Agent::from_file(world.write("own.json", world.planner.to_string())).unwrap();
    let agent = agent.capability(echo).start().await.unwrap();
    world.planner["server"]["port"] = agent.local_addr().port().into();
    world.planner["peers"]["planner"] = json!({"address": agent.local_addr()});

    let shown = world.run(&["doctor", "--timeout", "60"]).await.exits(0).stdout;
    assert_has(&shown, &["in use by a running agent", "this agent is listening"]);
    assert_eq!(world.audit_log("planner") + &world.audit_log("worker"), "");
    assert_eq!(world.run(&["call", "planner", "echo", "--text", "hi"]).await.exits(0).stdout, "hi\n");
}

#[tokio::test]
async fn each_broken_part_fails_alone_with_its_mend() {
    let mut world = world().await;
    let (_socket, closed) = closed_port();
    fs::create_dir(world.dir.path().join("foreign")).unwrap();
    world.write("foreign/tasks.db", "a file of some other program's, which is no database");
    let other_ca = DevCa::new(world.ca.trust_domain().clone()).unwrap();
    let forged =
        config(&other_ca, &world.dir.path().join("other"), PLANNER)["identity"]["ca_cert_path"].take();
    let database = format!("postgres://u:hunter2@{closed}/weave");
    let peer = |key: &str, value: &str| {
        let mut peer = world.planner["peers"]["worker"].clone();
        peer[key] = value.into();
        json!({"worker": peer})
    };
    let external = json!({"vendor": {"external": {"url": format!("https://{closed}")}}});
    let mut distrust = world.planner["identity"].clone();
    distrust["ca_cert_path"] = forged;
    let agent = |data_dir| json!({"name": "planner", "trust_domain": "example.org", "data_dir": data_dir});
    let audit = json!({"policy_files": ["policy.rego"], "audit": {"destination": "file:policy.rego/log"}});
    let cases = [
        ("agent", agent("foreign"), "store", ["not a Weave task store", "`agent.data_dir`"]),
        ("agent", agent("policy.rego"), "store", ["is not a directory", "`agent.data_dir`"]),
        ("tasks", json!({"store": database}), "store", ["PostgreSQL", "`tasks.store`"]),
        ("authorization", audit, "audit", ["is not a directory", "`authorization.audit.destination`"]),
        ("message_signing", json!({"secret_file": "absent"}), "config", ["absent", "provide the secret"]),
        ("identity", distrust, "identity", ["our own bundle refuses", "`identity.ca_cert_path`"]),
        ("peers", peer("address", &closed.to_string()), "peer worker", ["refused", "start it"]),
        ("peers", peer("spiffe_id", PLANNER), "peer worker", [WORKER, "`peers.worker.spiffe_id`"]),
        ("peers", external, "peer vendor", ["refused", "`peers.vendor.external`"]),
    ];
    world.planner["peers"] = json!({});
    let sound = world.planner.clone();
    for (section, settings, check, words) in cases {
        world.planner = sound.clone();
        world.planner[section] = settings;
        let shown = failure_of(&world, check).await;
        assert_has(&shown, &words);
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn identity_show_gives_the_svid_and_needs_no_policy() {
    let mut world = world().await;
    world.planner["authorization"]["policy_files"] = json!(["absent.rego"]);
    let shown = world.run(&["identity", "show", "--json"]).await.exits(0).json();
    assert_eq!((&shown["spiffe_id"], &shown["bundles"]), (&json!(PLANNER), &json!({"example.org": 1})));
    assert!((3000..=3601).contains(&shown["expires_in_seconds"].as_u64().unwrap()), "{shown}");
    assert_has(&world.run(&["identity", "show"]).await.exits(0).stdout, &[PLANNER, "minutes", "ES256"]);
}

#[tokio::test]
async fn the_schema_and_completions_need_no_config() {
    for arguments in [&["schema"][..], &["schema", "--json"]] {
        assert_eq!(run(&mut weave(arguments)).await.exits(0).json(), Config::json_schema());
    }
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&mut weave(&["completions", shell])).await.exits(0).stdout;
        assert_has(&script, &["doctor", "idempotency-key"]);
        assert_eq!(
            run(&mut weave(&["completions", shell, "--json"])).await.exits(0).json()["script"],
            script
        );
    }
}
