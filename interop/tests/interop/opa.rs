//! An agent whose config sends its decisions to an OPA server.

use std::{
    net::{SocketAddr, TcpListener, TcpStream},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::sleep;
use weave::{
    CallError, Config,
    a2a::{Message, SendMessage, TaskState},
    agent::ApprovalDecision,
    authz::TrialCall,
};

use crate::harness::{Domain, Process, Server, id, in_time, provided};

/// An OPA server with the domain's policy, and the config sections that ask it.
async fn start_opa(domain: &Domain) -> (Process, Value) {
    start_opa_at(domain, free_address()).await
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

async fn start_opa_at(domain: &Domain, address: SocketAddr) -> (Process, Value) {
    let mut command = provided("WEAVE_TEST_OPA");
    command.args(["run", "--server", "--skip-version-check", "--addr", &address.to_string()]);
    let opa = Process::start(command.arg(domain.policy_file()));
    in_time(async {
        while TcpStream::connect(address).is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    let sections = json!({
        "server": {"host": "127.0.0.1", "port": 0},
        "authorization": {
            "provider": "opa",
            "opa_endpoint": format!("http://{address}"),
            "policy_path": "weave/authz",
        },
    });
    (opa, sections)
}

async fn echo(domain: &Domain, caller: &str, agent: &Server) -> Result<String, CallError> {
    let config = domain.config(caller, json!({"peers": {"reference": {"address": agent.address}}}));
    let outbound = Config::from_file(config).unwrap().outbound().await.unwrap();
    outbound.call("reference", "echo", "hello").await
}

async fn assert_follows_the_policy(domain: &Domain, agent: &Server) {
    assert_eq!(echo(domain, "alice", agent).await.unwrap(), "hello");
    let refusal = echo(domain, "outcast", agent).await.unwrap_err();
    assert!(
        matches!(&refusal, CallError::Denied { reason, .. } if reason == "outcasts stay out"),
        "{refusal}"
    );
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn an_agent_follows_opa_and_serves_nobody_once_it_is_gone() {
    let domain = Domain::new();
    let (opa, sections) = start_opa(&domain).await;
    let agent = domain.reference_agent_as("reference", sections).await;
    assert_follows_the_policy(&domain, &agent).await;

    drop(opa);
    // Another caller, since an agent may remember a verdict.
    let refusal = echo(&domain, "bob", &agent).await.unwrap_err().to_string();
    assert!(refusal.contains("policy service is unavailable"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn a_permissive_agent_follows_opa_and_goes_on_serving_once_it_is_gone() {
    let domain = Domain::new();
    let (opa, mut sections) = start_opa(&domain).await;
    sections["authorization"]["mode"] = "permissive".into();
    let agent = domain.reference_agent_as("reference", sections).await;
    assert_follows_the_policy(&domain, &agent).await;

    drop(opa);
    // A pooled connection that breaks is not forgiven; the failure to make the next one is.
    in_time(async {
        while echo(&domain, "bob", &agent).await.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn a_policy_check_asks_the_configured_opa() {
    let domain = Domain::new();
    let (_opa, sections) = start_opa(&domain).await;
    let check = Config::from_file(domain.config("reference", sections)).unwrap().policy_check().unwrap();
    let judge = async |action| check.check(&TrialCall::new(id("alice"), id("reference"), action)).await;
    assert!(judge("echo").await.is_allowed());
    let refused = judge("whoami").await;
    assert_eq!((refused.is_allowed(), refused.reason()), (false, "whoami is closed"));
}

/// A relay waits on its child's approval while the OPA of the agent `affected` is away for seven seconds.
async fn relay_across_an_outage(affected: &str) {
    let (domain, address) = (Domain::new(), free_address());
    let (opa, asking_opa) = start_opa_at(&domain, address).await;
    let start = async |name, peers| {
        let embedded = json!({"server": asking_opa["server"]});
        let mut sections = if name == affected { asking_opa.clone() } else { embedded };
        sections["peers"] = peers;
        domain.reference_agent_as(name, sections).await
    };
    let back = start("back", json!({})).await;
    let front = start("front", json!({"back": {"address": back.address}})).await;
    let user = async |name| {
        let peers = json!({"front": {"address": front.address}, "back": {"address": back.address}});
        let agent = json!({"spiffe_id": format!("spiffe://example.org/user/{name}")});
        let config = domain.config(name, json!({"agent": agent, "peers": peers}));
        Config::from_file(config).unwrap().outbound().await.unwrap()
    };
    let (client, desk) =
        (user("erin").await.client("front").unwrap(), user("dana").await.approvals("back").unwrap());

    let input = json!({"target": "back", "capability": "deploy", "input": {"environment": "staging"}});
    let send = SendMessage::from(Message::user(input).with_skill("relay")).returning_immediately();
    let relay = client.send_message(send).await.unwrap().into_task().unwrap().id;
    let request = eventually(async || desk.list("").await.ok()?.approvals.pop()).await;
    drop(opa);
    sleep(Duration::from_secs(7)).await;
    let _opa = start_opa_at(&domain, address).await;

    let read = async || client.get_task(relay.clone()).await.ok();
    let waiting = eventually(&read).await.status;
    assert_eq!(waiting.state, TaskState::Working, "{}", waiting.text());
    eventually(async || desk.decide(ApprovalDecision::approve(request.id.clone())).await.ok()).await;
    let ended = eventually(async || read().await.filter(|task| task.status.state.is_terminal())).await;
    assert_eq!(ended.output()["decision"], "approved", "{}", ended.status.text());
}

async fn eventually<T>(ask: impl AsyncFn() -> Option<T>) -> T {
    in_time(async {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => sleep(Duration::from_millis(100)).await,
            }
        }
    })
    .await
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn a_relay_goes_on_waiting_while_opa_is_away_at_either_end() {
    tokio::join!(Box::pin(relay_across_an_outage("front")), Box::pin(relay_across_an_outage("back")));
}
