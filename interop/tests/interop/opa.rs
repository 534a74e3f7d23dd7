//! An agent whose config sends its decisions to an OPA server.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::sleep;
use weave::{
    CallError, Config,
    a2a::{Message, SendMessage, TaskState},
    agent::ApprovalDecision,
    authz::{Authorizer, Opa, ServerAccess, TrialCall},
    identity::{Credentials, ExpectedServer, Identity},
};
use weave_dev::{DevCa, ManualProvider};

use crate::harness::{Domain, Process, Server, eventually, free_address, id, in_time, provided};

/// An OPA server with the domain's policy, and the config sections that ask it.
async fn start_opa(domain: &Domain) -> (Process, Value) {
    start_opa_at(domain, free_address()).await
}

async fn start_opa_at(domain: &Domain, address: SocketAddr) -> (Process, Value) {
    start_opa_with(domain, address, &[]).await
}

async fn start_opa_with(domain: &Domain, address: SocketAddr, flags: &[&str]) -> (Process, Value) {
    let mut command = provided("WEAVE_TEST_OPA");
    command.args(["run", "--server", "--skip-version-check", "--addr", &address.to_string()]);
    let opa = Process::start(command.args(flags).arg(domain.policy_file()));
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

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn a_relay_goes_on_waiting_while_opa_is_away_at_either_end() {
    tokio::join!(Box::pin(relay_across_an_outage("front")), Box::pin(relay_across_an_outage("back")));
}

/// OPA lets in only the client that it knows as `identity`.
async fn start_guarded_opa(domain: &Domain, identity: &str, flags: &[&str]) -> (Process, Value) {
    let guard = domain.policy_file().with_file_name("guard.rego");
    fs::write(&guard, format!("package system.authz\n\ndefault allow := false\n\nallow if {identity}\n"))
        .unwrap();
    start_opa_with(
        domain,
        free_address(),
        &[flags, &["--authorization=basic", guard.to_str().unwrap()]].concat(),
    )
    .await
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn opa_is_shown_the_token_that_its_file_holds_now() {
    let domain = Domain::new();
    let (_opa, mut sections) =
        start_guarded_opa(&domain, r#"input.identity == "right""#, &["--authentication=token"]).await;
    let token = domain.policy_file().with_file_name("token");
    fs::write(&token, "wrong").unwrap();
    sections["authorization"]["opa_access"] = json!({"token_file": "token"});
    // A refused token is no outage to be forgiven.
    sections["authorization"]["mode"] = "permissive".into();
    let agent = domain.reference_agent_as("reference", sections).await;
    echo(&domain, "alice", &agent).await.unwrap_err();

    fs::write(&token, "right\r\n").unwrap();
    assert_follows_the_policy(&domain, &agent).await;
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn opa_is_shown_our_svid_and_must_be_who_we_expect() {
    let domain = Domain::new();
    let [certificate, key, ca] = domain.pem_files("opa").map(|path| path.to_str().unwrap().to_owned());
    let flags = ["--authentication=tls", "--tls-cert-file", &certificate, "--tls-private-key-file", &key];
    let is_reference = r#"input.client_certificates[0].URIs[0].Path == "/agent/reference""#;
    let (_opa, mut sections) =
        start_guarded_opa(&domain, is_reference, &[&flags[..], &["--tls-ca-cert-file", &ca]].concat()).await;
    let endpoint = sections["authorization"]["opa_endpoint"].as_str().unwrap().replace("http:", "https:");
    sections["authorization"]["opa_endpoint"] = endpoint.into();

    let failure = async |name, expected: &str| {
        let mut sections = sections.clone();
        sections["authorization"]["opa_access"] = json!({"spiffe_id": id(expected)});
        let config = Config::from_file(domain.config(name, sections)).unwrap();
        config.enforcer().unwrap().health().await.unwrap_err()
    };
    assert!(
        failure("reference", "other").await.contains("the server is spiffe://example.org/agent/opa, not")
    );
    assert!(failure("stranger", "opa").await.contains("401"));

    sections["authorization"]["opa_access"] = json!({"spiffe_id": id("opa")});
    assert_follows_the_policy(&domain, &domain.reference_agent_as("reference", sections).await).await;
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn a_connection_to_opa_does_not_outlast_the_root_of_its_svid() {
    let (folder, ca) = (tempfile::tempdir().unwrap(), DevCa::new(id("opa").trust_domain().clone()).unwrap());
    let (domain, hour) = (Domain::new(), Duration::from_secs(3600));
    let pem = ca.write_pem(&id("opa"), hour, folder.path()).unwrap();
    let [certificate, key] = [&pem.certificate, &pem.private_key].map(|path| path.to_str().unwrap());
    let (address, flags) = (free_address(), ["--tls-cert-file", certificate, "--tls-private-key-file", key]);
    let _opa = start_opa_with(&domain, address, &flags).await;

    let svid = ca.issue(&id("reference"), hour).unwrap();
    let provider = Arc::new(ManualProvider::new(Credentials::new(svid.clone(), ca.bundles())));
    let identity = Identity::new(id("reference"), provider.clone()).unwrap();
    let tls = identity.client_tls(ExpectedServer::Svid(id("opa"))).unwrap();
    let access = ServerAccess::default().tls(move || std::future::ready(Ok(tls.clone())));
    let opa = Opa::builder(format!("https://{address}")).access(access).build().unwrap();
    opa.health().await.unwrap();

    provider.set(Credentials::new(svid, DevCa::new(ca.trust_domain().clone()).unwrap().bundles()));
    let refusal = eventually(async || opa.health().await.err()).await;
    assert!(refusal.contains("unknown authority"), "{refusal}");
}
