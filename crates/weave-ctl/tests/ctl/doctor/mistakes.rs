//! What a new user gets wrong, as seen from starting an agent, from `weave call` and from `weave doctor`.

use std::{
    fs::{self, File},
    net::TcpListener,
    time::Duration,
};

use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing_subscriber::util::SubscriberInitExt;
use weave::prelude::*;
use weave_dev::{DevCa, WorkloadServer};

use super::{assert_has, closed_port, failure_of, world};
use crate::fixture::{PATIENCE, PLANNER, WORKER, World, config, run};

const CALL: [&str; 3] = ["call", "worker", "mirror"];

async fn start(world: &World) -> Result<RunningAgent> {
    let file = world.write("planner.json", world.planner.to_string());
    Ok(Agent::from_file(file)?.start().await?)
}

/// The start, the call and the doctor's `check` each fail with all of `words`.
async fn assert_all_say(world: &World, check: &str, call_status: i32, words: &[&str]) {
    assert_has(&format!("{:?}", start(world).await.unwrap_err()), words);
    assert_has(&world.run(&CALL).await.exits(call_status).stderr, words);
    assert_has(&failure_of(world, check).await, words);
}

#[tokio::test]
async fn no_workload_api() {
    let mut world = world().await;
    let endpoint = format!("unix://{}/absent.sock", world.dir.path().display());
    world.planner["identity"] = json!({"spiffe_endpoint": endpoint, "startup_timeout_seconds": 2});
    let words = [
        &endpoint,
        "No such file",
        "no Workload API answers there",
        "`weave dev`",
        "`identity.spiffe_endpoint`",
    ];
    assert_all_say(&world, "identity", 4, &words).await;
}

#[tokio::test]
async fn an_expired_certificate() {
    let world = world().await;
    let files = world.ca.write_pem(&PLANNER.parse().unwrap(), Duration::ZERO, world.dir.path()).unwrap();
    let words =
        [files.certificate.to_str().unwrap(), "has expired", "valid until", "put a current certificate"];
    assert_all_say(&world, "identity", 4, &words).await;
}

#[tokio::test]
async fn the_wrong_trust_domain_for_the_files() {
    let mut world = world().await;
    world.planner["agent"]["trust_domain"] = "example.com".into();
    world.planner["peers"]["worker"]["spiffe_id"] = json!(null);
    let words = ["spiffe://example.com/agent/planner", PLANNER, "set `agent.trust_domain` to example.org"];
    assert_all_say(&world, "identity", 4, &words).await;
}

#[tokio::test]
async fn the_wrong_trust_domain_for_the_workload_api() {
    let mut world = world().await;
    let ca = DevCa::new("example.com".parse().unwrap()).unwrap();
    let issued = "spiffe://example.com/agent/planner";
    let api = WorkloadServer::builder(ca, issued.parse().unwrap());
    let api = api.bind(world.dir.path().join("api.sock")).await.unwrap();
    world.planner["identity"] = json!({"spiffe_endpoint": api.endpoint(), "startup_timeout_seconds": 5});
    assert_all_say(&world, "identity", 4, &[PLANNER, issued, "set `agent.trust_domain` to example.com"])
        .await;
}

#[tokio::test]
async fn a_peer_in_another_trust_domain() {
    let mut world = world().await;
    let ca = DevCa::new("example.com".parse().unwrap()).unwrap();
    let stranger = config(&ca, world.dir.path(), "spiffe://example.com/agent/planner");
    world.planner["identity"] = stranger["identity"].clone();
    world.planner["agent"]["trust_domain"] = "example.com".into();
    world.planner["peers"]["worker"]["spiffe_id"] = json!(null);
    let words = ["trust domain example.org is not allowed", "`identity.allowed_trust_domains`"];
    assert_has(&world.run(&CALL).await.exits(4).stderr, &words);
    assert_has(&failure_of(&world, "peer worker").await, &words);
}

#[tokio::test]
async fn a_mistyped_key() {
    let world = world().await;
    let file = world.write("typo.yaml", "agent: {name: a, trust_domain: example.org}\nserver:\n  prot: 9\n");
    let words = ["typo.yaml:3: `server.prot`: unknown key", "`server.port`"];
    assert_has(&Agent::from_file(&file).unwrap_err().to_string(), &words);
    for command in [&CALL[..], &["doctor"]] {
        assert_has(&run(world.command(command).env("WEAVE_CONFIG", &file)).await.exits(2).stderr, &words);
    }
}

#[tokio::test]
async fn a_rego_syntax_error() {
    let mut world = world().await;
    world.write("broken.rego", "package test\n\nallow if input.action == )\n");
    world.planner["authorization"]["policy_files"] = json!(["broken.rego"]);
    assert_all_say(&world, "policy", 2, &["broken.rego:3:26", "expected a name or a value, at `)`"]).await;
    assert!(world.run(&CALL).await.stderr.starts_with("error:"));
}

#[tokio::test]
async fn opa_down() {
    let mut world = world().await;
    let (_socket, address) = closed_port();
    let endpoint = format!("http://{address}");
    world.planner["authorization"]["policy_files"] = json!(null);
    world.planner["authorization"]["opa_endpoint"] = format!("http://user:hunter2@{address}").into();
    let words = ["cannot connect to OPA", &endpoint, "refused", "`authorization.opa_endpoint`"];

    let log = world.dir.path().join("agent.log");
    let _logging = tracing_subscriber::fmt().with_writer(File::create(&log).unwrap()).set_default();
    let _agent = start(&world).await.unwrap();
    let warning = async {
        while !fs::read_to_string(&log).unwrap().contains("OPA") {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, warning).await.unwrap();

    let call = world.run(&CALL).await.exits(4).says("hint: start OPA").stderr;
    for said in [fs::read_to_string(&log).unwrap(), call, failure_of(&world, "policy").await] {
        assert_has(&said, &words);
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn opa_down_at_the_callee() {
    let mut world = world().await;
    let (_socket, address) = closed_port();
    let mut worker = config(&world.ca, world.dir.path(), WORKER);
    worker["authorization"]["policy_files"] = json!(null);
    worker["authorization"]["opa_endpoint"] = format!("http://{address}").into();
    worker["server"] = json!({"host": "127.0.0.1", "port": 0});
    let echo = Capability::new("mirror", |_: Context, _: NoInput| async { Ok(()) });
    let worker = Agent::from_file(world.write("other.json", worker.to_string())).unwrap().capability(echo);
    let worker = worker.start().await.unwrap();
    world.planner["peers"]["worker"]["address"] = worker.local_addr().to_string().into();
    world.run(&CALL).await.exits(4).says("policy service is unavailable").says("operator must start OPA");
}

#[tokio::test]
async fn a_port_in_use() {
    let mut world = world().await;
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = [(squatter.local_addr().unwrap(), "another process"), (world.worker.local_addr(), WORKER)];
    for (address, holder) in taken {
        world.planner["server"]["port"] = address.port().into();
        let words = [&address.to_string(), "in use", "set another `server.port`"];
        assert_has(&format!("{:?}", start(&world).await.unwrap_err()), &words);
        assert_has(&failure_of(&world, "port").await, &[&words[..], &[holder]].concat());
        world.run(&CALL).await.exits(0);
    }
}

#[tokio::test]
async fn an_unknown_peer() {
    let mut world = world().await;
    let words = ["unknown peer `wroker`", "the nearest is `worker`", "add `wroker: {address:"];
    assert_has(&world.run(&["call", "wroker", "mirror"]).await.exits(2).stderr, &words);

    let error = start(&world).await.unwrap().call::<_, ()>("wroker", "mirror", &()).await.unwrap_err();
    assert_has(&error.to_string(), &["wroker", "not a listed peer", "an address under `peers`"]);

    world.planner["peers"]["worker"]["address"] = json!(null);
    world.run(&CALL).await.exits(2).says("`peers.worker.address`");
    assert_has(&world.run(&["doctor"]).await.exits(0).stdout, &["has no address", "`peers.worker.address`"]);
}

#[tokio::test]
async fn a_peer_whose_certificate_has_lapsed() {
    let world = world().await;
    world.ca.write_pem(&WORKER.parse().unwrap(), Duration::from_secs(5), world.dir.path()).unwrap();
    let lapse = async {
        while world.worker.outbound().identity().svid().is_ok() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, lapse).await.unwrap();
    let words = [WORKER, "has expired", "must renew it", "config says why"];
    assert_has(&world.run(&CALL).await.exits(4).stderr, &words);
    assert_has(&failure_of(&world, "peer worker").await, &words);
}
