//! The official MCP clients and conformance suite, against `/_mcp` at a sidecar's egress and at a gateway.

mod clients;
mod conformance;
mod fixture;

use axum::Router;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use weave::prelude::*;

use crate::harness::Domain;

/// Serves on loopback until the handle is dropped.
async fn serve(routes: impl FnOnce(&str) -> Router) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serving = axum::serve(listener, routes(&url));
    (url, AbortOnDropHandle::new(tokio::spawn(async { serving.await.unwrap() })))
}

fn agent(domain: &Domain, name: &str, mut sections: Value) -> Agent {
    sections["server"] = json!({"host": "127.0.0.1", "port": 0});
    Agent::from_file(domain.config(name, sections)).unwrap()
}
