//! An agent's limits, as the commands and the proxy's clients meet them.

use std::fs;

use http::Request;
use serde_json::{Value, json};
use weave::{
    a2a::{Binding, ErrorKind},
    prelude::*,
};

use crate::{
    fixture::World,
    plain::{Proxy, json_of},
};

const ECHO: &[&str] = &["call", "worker", "echo", "--text", "hi", "--json"];

/// A world whose planner calls a worker with these limits.
async fn limited(limits: Value) -> World {
    let mut world = World::new().await;
    let mut config: Value =
        serde_json::from_slice(&fs::read(world.dir.path().join("worker.json")).unwrap()).unwrap();
    config["limits"] = limits;
    config["authorization"]["audit"]["destination"] = json!("file:limited.jsonl");
    let agent = Agent::from_file(world.write("limited.json", config.to_string())).unwrap();
    let echo = Capability::new("echo", |_, text: String| async { Ok(text) });
    world.worker = agent.capability(echo).start().await.unwrap();
    world.planner["peers"]["worker"]["address"] = json!(world.worker.local_addr());
    world
}

#[tokio::test]
async fn a_command_waits_for_its_turn() {
    let world = limited(json!({"requests_per_second": 0.5})).await;
    let (first, second) = tokio::join!(world.run(ECHO), world.run(ECHO));
    assert_ne!(first.exits(0).json()["id"], second.exits(0).json()["id"]);
}

#[tokio::test]
async fn a_turn_past_the_timeout_is_reported_with_the_wait_and_the_mend() {
    let world = limited(json!({"requests_per_second": 0.001})).await;
    world.run(ECHO).await.exits(0);
    assert_eq!(world.run(ECHO).await.exits(4).json()["kind"], "rate_limited");
    let listing = world.run(&["task", "list", "worker"]).await;
    listing.exits(4).says("over its rate").says("try again in ").says("`limits`");
}

#[tokio::test]
async fn the_proxy_passes_a_refusal_on_at_once_with_its_wait() {
    let world = limited(json!({"requests_per_second": 0.001})).await;
    let proxy =
        Proxy::start(&world, "127.0.0.1:0", &["--card-bindings", "jsonrpc,rest,grpc,jsonrpc-0.3"]).await;
    proxy.client(Binding::JsonRpc).send_message(Message::user("hi")).await.unwrap();
    for binding in [Binding::JsonRpc, Binding::Rest, Binding::Grpc, Binding::JsonRpcV0_3] {
        let error = proxy.client(binding).send_message(Message::user("hi")).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.retry_after().is_some()),
            (ErrorKind::RateLimited, true),
            "{binding:?}"
        );
    }
    let request =
        Request::get("/tasks").header("host", proxy.address().to_string()).header("a2a-version", "1.0");
    let answer = proxy.send(request.body(String::new()).unwrap()).await;
    assert_eq!(
        (answer.status().as_u16(), &json_of(&answer)["error"]["status"]),
        (429, &json!("RESOURCE_EXHAUSTED"))
    );
    let seconds: u32 = answer.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((500..=1000).contains(&seconds), "{seconds}");
}
