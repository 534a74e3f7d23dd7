use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::json;
use weave::{
    a2a::async_trait,
    authz::{Authorizer, PolicyInput, Verdict},
    prelude::*,
};

use super::{assert_has, closed_port, world};
use crate::fixture::{HOSTILE, WORKER, config};

/// Allows everything, and is unwell on demand.
struct Ailing(Arc<AtomicBool>);

#[async_trait]
impl Authorizer for Ailing {
    async fn decide(&self, _: &PolicyInput) -> Verdict {
        Verdict::allow()
    }

    async fn health(&self) -> Result<(), String> {
        if self.0.load(Ordering::SeqCst) { Err(format!("private {HOSTILE}")) } else { Ok(()) }
    }
}

#[tokio::test]
async fn health_is_asked_under_policy() {
    let mut world = world().await;
    let health = world.run(&["health", "worker", "--json"]).await.exits(0).json();
    assert_eq!((&health["status"], &health["spiffe_id"]), (&json!("healthy"), &json!(WORKER)));
    assert_eq!(health["components"]["server"], "running");
    assert!(world.audit_log("worker").contains("GetHealth"));

    let stranger = config(&world.ca, world.dir.path(), "spiffe://example.org/agent/stranger");
    world.write("open.rego", "package open\nallow := true\n");
    world.planner["agent"] = stranger["agent"].clone();
    world.planner["identity"] = stranger["identity"].clone();
    world.planner["authorization"]["policy_files"] = json!(["open.rego"]);
    assert_eq!(world.run(&["health", "worker", "--json"]).await.exits(3).json()["denied_by"], "callee");
}

#[tokio::test]
async fn only_the_agent_itself_learns_why_it_is_degraded() {
    let mut world = world().await;
    let is_ailing = Arc::new(AtomicBool::new(false));
    let agent = Agent::from_file(world.write("own.json", world.planner.to_string())).unwrap();
    let agent = agent.authorizer(Arc::new(Ailing(is_ailing.clone()))).start().await.unwrap();
    world.run(&["health"]).await.exits(2).says("`server.port`");

    world.planner["server"]["port"] = agent.local_addr().port().into();
    assert!(world.run(&["health"]).await.exits(0).stdout.starts_with("healthy: "));
    is_ailing.store(true, Ordering::SeqCst);
    let shown = world.run(&["health"]).await.exits(1).stdout;
    assert_has(&shown, &["degraded: ", r"unhealthy: private a\u{1b}[2J", r"c\n\td"]);

    let mut other = config(&world.ca, world.dir.path(), "spiffe://example.org/agent/reviewer");
    other["peers"] = json!({"planner": {"address": agent.local_addr()}});
    world.planner = other;
    let health = world.run(&["health", "planner", "--json"]).await.exits(1).json();
    assert_eq!(health["components"]["authorization"], "unhealthy");
}

#[tokio::test]
async fn an_agent_that_is_not_running_exits_4() {
    let mut world = world().await;
    let (_socket, address) = closed_port();
    world.planner["server"]["port"] = address.port().into();
    world.run(&["health"]).await.exits(4).says(&address.to_string()).says("start the config's agent");
}
