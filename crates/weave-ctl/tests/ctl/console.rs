use serde_json::json;

use crate::fixture::World;

#[tokio::test]
async fn the_console_needs_a_hub_and_a_free_port_on_loopback() {
    let mut world = World::new().await;
    world.run(&["console"]).await.exits(2).says("no `hub` section");

    let taken = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = taken.local_addr().unwrap().to_string();
    world.planner["hub"] = json!({"address": address});
    world.run(&["console", "--listen", "0.0.0.0:0"]).await.exits(2).says("only on a loopback address");
    world.run(&["console", "--listen", &address]).await.exits(2).says("choose a port that is free");
}
