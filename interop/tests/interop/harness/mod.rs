//! Starts the programs on each side of a test. They listen on loopback and are killed when dropped.

mod browser;
mod caller;
mod collector;
mod domain;
mod keycloak;
mod process;
mod spire;

use std::{
    net::{SocketAddr, TcpListener},
    path::Path,
    process::Command,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use weave::id::SpiffeId;

pub(crate) use browser::Browser;
pub(crate) use caller::{Caller, chunks, output};
pub(crate) use collector::{Collector, Span};
pub(crate) use domain::{Domain, POLICY, Server};
pub(crate) use keycloak::Keycloak;
pub(crate) use process::{Process, provided};
pub(crate) use spire::Spire;

/// Allows for a cold Python start on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// The ID of an agent in the tests' trust domain.
pub(crate) fn id(name: &str) -> SpiffeId {
    format!("spiffe://example.org/agent/{name}").parse().unwrap()
}

pub(crate) fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Bytes that a script reported in base64.
pub(crate) fn bytes(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()
}

/// Fails the test instead of letting it hang.
pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("timed out")
}

/// Asks until there is an answer.
pub(crate) async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    in_time(async {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    })
    .await
}

pub(crate) async fn until(mut holds: impl FnMut() -> bool) {
    eventually(async || holds().then_some(())).await;
}

/// For a program that cannot pick a port and tell it.
pub(crate) fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Gives the command's standard output.
pub(crate) fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{stdout}\n{}", String::from_utf8_lossy(&output.stderr));
    stdout
}
