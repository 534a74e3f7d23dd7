use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::Url;

use crate::fixture::World;

/// Asks the console at its start-up `url` for something that the hub tells only an operator.
pub(crate) async fn assert_operates(url: &str) {
    let url: Url = url.parse().unwrap();
    let (host, token) = (url.authority(), url.fragment().unwrap().strip_prefix("token=").unwrap());
    let request = format!(
        "POST /api/runs HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer {token}\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: 2\r\n\r\n{{}}"
    );
    let (mut stream, mut answer) = (TcpStream::connect(host).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 200") && answer.contains(r#""runs":["#), "{answer}");
}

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
