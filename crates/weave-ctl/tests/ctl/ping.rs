use serde_json::json;
use weave::a2a::Timestamp;

use crate::fixture::{WORKER, World};

#[tokio::test]
async fn ping_shows_who_answered_until_when_and_over_what() {
    let world = World::new().await;
    assert!(world.run(&["ping", "worker"]).await.exits(0).stdout.contains(WORKER));
    let answer = world.run(&["ping", WORKER, "--json"]).await.exits(0).json();
    assert_eq!(answer["spiffe_id"], WORKER);
    assert!(serde_json::from_value::<Timestamp>(answer["expires_at"].clone()).unwrap() > Timestamp::now());
    assert!(answer["time_ms"].as_f64().unwrap() > 0.0);
    assert!(answer["bindings"].as_array().unwrap().contains(&json!("GRPC 1.0")));
}

#[tokio::test]
async fn another_identity_or_no_answer_exits_4() {
    let mut world = World::new().await;
    world.planner["peers"]["worker"]["spiffe_id"] = "spiffe://example.org/agent/other".into();
    assert_eq!(world.run(&["ping", "worker", "--json"]).await.exits(4).json()["kind"], "untrusted");

    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    world.planner["peers"]["worker"]["address"] = silent.local_addr().unwrap().to_string().into();
    world.run(&["ping", "worker", "--timeout", "1"]).await.exits(4);
}
