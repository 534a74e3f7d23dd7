//! An agent whose config sends its decisions to an OPA server.

use std::{
    net::{TcpListener, TcpStream},
    time::Duration,
};

use serde_json::json;
use tokio::time::sleep;
use weave::{CallError, Config};

use crate::harness::{Domain, Process, in_time, provided};

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn an_agent_follows_opa_and_serves_nobody_once_it_is_gone() {
    let domain = Domain::new();
    let opa_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = provided("WEAVE_TEST_OPA");
    command.args(["run", "--server", "--skip-version-check", "--addr", &opa_address.to_string()]);
    let opa = Process::start(command.arg(domain.policy_file()));
    in_time(async {
        while TcpStream::connect(opa_address).is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    let sections = json!({
        "server": {"host": "127.0.0.1", "port": 0},
        "authorization": {
            "provider": "opa",
            "opa_endpoint": format!("http://{opa_address}"),
            "policy_path": "weave/authz",
        },
    });
    let agent = domain.reference_agent_as("reference", sections).await;

    let echo = async |name| {
        let config = domain.config(name, json!({"peers": {"reference": {"address": agent.address}}}));
        let outbound = Config::from_file(config).unwrap().outbound().await.unwrap();
        outbound.call::<_, String>("reference", "echo", "hello").await
    };
    assert_eq!(echo("alice").await.unwrap(), "hello");
    let refusal = echo("outcast").await.unwrap_err();
    assert!(
        matches!(&refusal, CallError::Denied { reason, .. } if reason == "outcasts stay out"),
        "{refusal}"
    );

    drop(opa);
    // Another caller, since an agent may remember a verdict.
    let refusal = echo("bob").await.unwrap_err().to_string();
    assert!(refusal.contains("policy service is unavailable"), "{refusal}");
}
