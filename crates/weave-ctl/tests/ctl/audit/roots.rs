//! Logs that span changes of the CA, and the files that commands leave.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use serde_json::json;
use weave::prelude::*;
use weave_dev::DevCa;

use crate::fixture::{PATIENCE, PLANNER, WORKER, World, config, run, weave};

const LOG: &str = "worker.jsonl";

/// Replaces the worker's files with those of a new CA, which is then the only one in its bundle.
fn change_ca(world: &World) -> DevCa {
    let ca = DevCa::new(world.ca.trust_domain().clone()).unwrap();
    ca.write_pem(&WORKER.parse().unwrap(), Duration::from_secs(3600), world.dir.path()).unwrap();
    ca
}

/// Lets the worker run once more, under the files as they are.
async fn live(world: &World) {
    Agent::from_file(world.dir.path().join("worker.json"))
        .unwrap()
        .capability(Capability::new("echo", |_: Context, text: String| async { Ok(text) }))
        .start()
        .await
        .unwrap()
        .stop()
        .await;
}

async fn verify_alone(world: &World, more: &[&str]) -> crate::fixture::Ran {
    let arguments = ["audit", "verify", LOG, "--id", WORKER, "--bundle", "example.org.ca.pem"];
    run(weave(&arguments).args(more).current_dir(world.dir.path())).await
}

#[tokio::test]
async fn later_checkpoints_vouch_for_the_roots_that_have_left_the_bundle() {
    let world = World::new().await;
    world.worker.stop().await;
    let bundle = world.dir.path().join("example.org.ca.pem");
    for _ in 0..2 {
        // As SPIRE does it: the old root stays in the bundle for a while after the new one has begun to sign.
        let old = fs::read_to_string(&bundle).unwrap();
        change_ca(&world);
        let new = fs::read_to_string(&bundle).unwrap();
        fs::write(&bundle, old + &new).unwrap();
        live(&world).await;
        fs::write(&bundle, new).unwrap();
    }
    let shown = verify_alone(&world, &["--max-uncovered", "0"]).await.exits(0).stdout;
    assert!(shown.contains(&format!("on the word of {WORKER}")), "{shown}");
    let report = verify_alone(&world, &["--json"]).await.json();
    let words: Vec<_> = report["earlier_roots"].as_array().unwrap().iter().map(|it| &it["source"]).collect();
    assert_eq!(words, ["signer", "signer"]);
}

#[tokio::test]
async fn a_running_agent_vouches_for_a_root_that_was_replaced_at_once() {
    let mut world = World::new().await;
    world.worker.stop().await;
    let mut worker = config(&world.ca, world.dir.path(), WORKER);
    worker["server"] = json!({"host": "127.0.0.1", "port": 0});
    worker["tasks"] = json!({"store": "memory"});
    let agent = Agent::from_file(world.write("worker.json", worker.to_string())).unwrap();
    let echo = Capability::new("echo", |_: Context, text: String| async { Ok(text) });
    world.worker = agent.capability(echo).start().await.unwrap();

    let (identity, bundles) = (world.worker.outbound().identity(), change_ca(&world).bundles());
    let rotated = async {
        while identity.bundles() != bundles || identity.verify(identity.svid().unwrap().chain()).is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, rotated).await.unwrap();
    world.worker.stop().await;
    verify_alone(&world, &[]).await.exits(0);
}

#[tokio::test]
async fn a_root_that_only_the_log_knows_is_not_trusted_unless_the_agent_kept_it() {
    let world = World::new().await;
    world.worker.stop().await;
    change_ca(&world);
    let with_config = async || world.run(&["--config", "worker.json", "audit", "verify"]).await;
    verify_alone(&world, &[]).await.exits(1).says("--bundle");
    // A checkpoint under today's root does not lend its trust to a root that it never saw.
    live(&world).await;
    verify_alone(&world, &[]).await.exits(1);

    let shown = with_config().await.exits(0).stdout;
    assert!(shown.contains("on the word of whoever can write") && shown.contains("roots.pem"), "{shown}");
    fs::remove_dir_all(world.dir.path().join(".weave/worker")).unwrap();
    with_config().await.exits(1);
}

#[tokio::test]
async fn a_data_directory_that_the_audit_log_makes_is_private() {
    let mut world = World::new().await;
    world.planner["authorization"]["audit"] = json!({});
    super::echo(&world).await;
    let directory = world.dir.path().join(".weave/planner");
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&directory), 0o700);
    for entry in fs::read_dir(&directory).unwrap() {
        assert_eq!(mode(&entry.unwrap().path()), 0o600);
    }
    world.run(&["audit", "verify", "--id", PLANNER]).await.exits(0);
}
