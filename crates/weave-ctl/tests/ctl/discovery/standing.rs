//! Every program with a `hub` section heeds standing before its first call.
//!
//! The worker has no `hub` section, so only its caller can keep a call from it.

use std::sync::Arc;

use weave::{
    a2a::{Binding, ErrorKind, Message},
    agent::{CallError, Outbound, RunningAgent},
    tasks::{MemoryRecords, Records},
};

use super::*;
use crate::fixture::WORKER;

const CALL: [&str; 5] = ["call", "worker", "echo", "--text", "hi"];

async fn site_with_worker() -> Site {
    let mut site = Site::new().await;
    site.world.planner["peers"] = json!({"worker": {"address": site.world.worker.local_addr()}});
    site
}

async fn eventually(holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, waiting).await.expect("the condition never held");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_command_reaches_a_suspended_agent_with_the_hub_up_or_down() {
    let mut site = site_with_worker().await;
    site.world.run(&CALL).await.exits(0);
    let before = site.world.audit_log("worker");
    site.operate(&["hub", "suspend", WORKER]).await;
    for is_hub_up in [true, false] {
        if !is_hub_up {
            site.hub.kill().await.unwrap();
        }
        for command in [&CALL[..], &["task", "list", "worker"], &["approvals", "list", "worker"]] {
            site.world.run(command).await.exits(3).says("the callee is suspended");
        }
    }
    assert_eq!(site.world.audit_log("worker"), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_has_never_heard_from_its_hub_sends_nothing() {
    let mut site = site_with_worker().await;
    site.hub.kill().await.unwrap();
    for _ in 0..2 {
        site.world.run(&CALL).await.exits(4).says("has not heard from its hub");
    }
    assert_eq!(site.world.audit_log("worker"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hub_that_withholds_the_standing_is_named_by_a_command_and_by_doctor() {
    let mut site = site_with_worker().await;
    let mut hub = open_config(&site.world, "hub");
    hub["agent"]["data_dir"] = "closed".into();
    hub["authorization"] = json!({"rules": [{"callers": [OPERATOR]}]});
    hub["hub_server"] = json!({"operators": [OPERATOR]});
    (site.hub, site.address) = serve(&site.world, "hub", &hub).await;
    site.world.planner["hub"] = json!({"address": site.address});
    site.world.planner["server"] = json!({"host": "127.0.0.1", "port": 0});

    site.world.run(&CALL).await.exits(4).says("did not say who is suspended");
    assert_eq!(site.world.audit_log("worker"), "");
    let report = site.world.run(&["doctor"]).await.exits(1).stdout;
    assert!(report.contains("`WatchStanding`"), "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_proxy_and_a_library_client_follow_a_suspension_and_its_end() {
    let site = site_with_worker().await;
    let proxy = Proxy::start(&site.world, "127.0.0.1:0", &[]).await;
    let mut own = site.world.planner.clone();
    own["authorization"]["audit"] = json!({"destination": "file:library.jsonl"});
    let library = Config::from_file(site.world.write("client.json", own.to_string())).unwrap();
    let clients =
        [proxy.client(Binding::JsonRpc), library.outbound().await.unwrap().client("worker").unwrap()];
    for (change, outcome) in [("suspend", Some(ErrorKind::PermissionDenied)), ("resume", None)] {
        site.operate(&["hub", change, WORKER]).await;
        for client in &clients {
            let send = async || client.send_message(Message::user("hi").with_skill("echo")).await;
            eventually(async || send().await.err().map(|error| error.kind()) == outcome).await;
        }
    }
}

impl Site {
    /// A replica of the library, with a directory of its own.
    async fn replica(&self, directory: &str, records: Arc<dyn Records>) -> RunningAgent {
        let mut config = self.config("library");
        config["agent"]["data_dir"] = directory.into();
        config["tasks"] = json!({"store": "memory"});
        config["authorization"]["audit"] = json!({"destination": format!("file:{directory}.jsonl")});
        let agent = Agent::from_file(self.world.write("replica.json", config.to_string())).unwrap();
        let echo = Capability::new("echo", |_: Context, text: String| async { Ok(text) });
        agent.capability(echo).records(records).start().await.unwrap()
    }

    /// A caller of `replica` that belongs to no hub.
    async fn outsider(&self, name: &str, replica: &RunningAgent) -> Outbound {
        let mut config = open_config(&self.world, name);
        config["peers"] = json!({"library": {"address": replica.local_addr()}});
        config["transport"] = json!({"retry": {"max_attempts": 1}});
        let config = Config::from_file(self.world.write("outsider.json", config.to_string()));
        config.unwrap().outbound().await.unwrap()
    }

    async fn echo(&self, caller: &str, replica: &RunningAgent) -> std::result::Result<String, CallError> {
        self.outsider(caller, replica).await.call("library", "echo", "hi").await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_starts_with_the_hub_down_has_the_standing_that_another_heard() {
    let (mut site, store) = (Site::new().await, Arc::new(MemoryRecords::default()));
    site.replica("stale", store.clone()).await.stop().await;
    let running = site.replica("running", store.clone()).await;
    site.operate(&["hub", "suspend", "spiffe://example.org/agent/rogue"]).await;
    eventually(async || matches!(site.echo("rogue", &running).await, Err(CallError::Denied { .. }))).await;

    site.hub.kill().await.unwrap();
    for directory in ["new", "stale"] {
        let replica = site.replica(directory, store.clone()).await;
        assert!(matches!(site.echo("rogue", &replica).await, Err(CallError::Denied { .. })), "{directory}");
        assert_eq!(site.echo("honest", &replica).await.unwrap(), "hi");
    }
}
