use std::{future::pending, time::Duration};

use serde_json::json;
use weave::{SetupError, agent::Side, prelude::*};
use weave_dev::{DevCa, WorkloadServer};

use crate::fixture::{HOUR, MINIMAL, Site, echo, id};

fn stall() -> Capability {
    Capability::new("stall", |_, _: NoInput| pending::<Result<()>>())
}

#[tokio::test]
async fn an_agent_from_a_file_finds_its_files_beside_it_and_serves_whom_its_policy_allows() {
    let site = Site::new();
    site.ca.write_pem(&id("worker"), HOUR, &site.path("tls")).unwrap();
    site.write("policy.rego", "package access\nallow if input.source_agent.name == \"planner\"");
    let sections = "
identity:
  provider: mtls-static
  certificate_path: tls/example.org+agent+worker.pem
  private_key_path: tls/example.org+agent+worker.key
  ca_cert_path: tls/example.org.ca.pem
authorization: {policy_files: [policy.rego]}
server: {host: 127.0.0.1, port: 0}";
    let file = site.write("weave.yaml", format!("{MINIMAL}{sections}"));
    let worker = Agent::from_file(file).unwrap().capability(echo()).start().await.unwrap();

    let answer = site.client("planner", &worker).await.call::<_, String>("worker", "echo", "hi").await;
    assert_eq!(answer.unwrap(), "hi");
    let answer = site.client("intern", &worker).await.call::<_, String>("worker", "echo", "hi").await;
    assert!(matches!(answer, Err(CallError::Denied { side: Side::Callee, .. })), "{answer:?}");
    let records = site.audit_records(".weave/worker/audit.jsonl");
    assert_eq!(records.last().unwrap()["caller_id"], id("intern").as_str());
}

#[tokio::test]
async fn an_agent_from_flat_keys_takes_its_identity_from_the_workload_api() {
    let site = Site::new();
    let api =
        WorkloadServer::builder(site.ca.clone(), id("worker")).bind(site.path("api.sock")).await.unwrap();
    let settings = json!({
        "name": "worker", "trust_domain": "example.org", "description": "Works",
        "spiffe_endpoint": api.endpoint(), "server_host": "127.0.0.1", "server_port": 0,
        "agent": {"data_dir": site.path("data")},
        "authorization": {"rules": [{"callers": ["spiffe://example.org/**"]}]},
    });
    let worker = Agent::from_value(settings).unwrap().capability(echo()).start().await.unwrap();
    assert_eq!(worker.card().description, "Works");
    let answer = site.client("planner", &worker).await.call::<_, String>("worker", "echo", "hi").await;
    assert_eq!(answer.unwrap(), "hi");
}

#[tokio::test]
async fn an_identity_that_cannot_be_had_is_told_from_a_bad_config() {
    let site = Site::new();
    let endpoint = format!("unix://{}", site.path("absent.sock").display());
    let mut settings = site.settings("worker");
    settings["identity"] = json!({"spiffe_endpoint": endpoint, "startup_timeout_seconds": 0.05});
    let error = Config::from_value(settings.clone()).unwrap().outbound().await.unwrap_err();
    assert!(matches!(error, SetupError::Identity(_)) && error.to_string().contains(&endpoint), "{error}");

    settings["authorization"] = json!({"policy_files": [site.path("absent.rego")]});
    let error = Agent::from_value(settings).unwrap().start().await.unwrap_err();
    assert!(matches!(error, SetupError::Config(_)), "{error}");
}

#[tokio::test]
async fn a_federated_domain_is_reached_through_its_bundle_and_the_dns_template() {
    let site = Site::new();
    let partner = DevCa::new("localhost".parse().unwrap()).unwrap();
    let partner_id: SpiffeId = "spiffe://localhost/agent/worker".parse().unwrap();
    let files = partner.write_pem(&partner_id, HOUR, &site.path("")).unwrap();
    let (mut ours, mut theirs) = (site.settings("planner"), site.settings("worker"));
    theirs["agent"]["trust_domain"] = json!("localhost");
    theirs["identity"] = json!({
        "provider": "mtls-static", "certificate_path": files.certificate, "private_key_path": files.private_key,
        "ca_cert_path": files.ca_cert, "allowed_trust_domains": ["example.org"],
        "federated_bundles": {"example.org": ours["identity"]["ca_cert_path"]},
    });
    let worker = Agent::from_value(theirs).unwrap().capability(echo()).start().await.unwrap();

    ours["identity"]["allowed_trust_domains"] = json!(["localhost"]);
    ours["identity"]["federated_bundles"] = json!({"localhost": files.ca_cert});
    ours["transport"] = json!({"dns_template": format!("{{trust_domain}}:{}", worker.local_addr().port())});
    let planner = Config::from_value(ours).unwrap().outbound().await.unwrap();
    assert_eq!(planner.call::<_, String>(partner_id.as_str(), "echo", "hi").await.unwrap(), "hi");
}

#[tokio::test]
async fn the_card_shows_the_config_and_declared_descriptions_fill_only_gaps() {
    let site = Site::new();
    let mut settings = site.settings("worker");
    settings["agent"] = json!({
        "name": "worker", "trust_domain": "example.org", "version": "2.1.0", "data_dir": site.path("data"),
        "capabilities": [{"name": "echo", "description": "Declared"}, {"name": "stall", "description": "Declared"}],
    });
    settings["server"]["public_url"] = json!("https://worker.internal:8443");
    let agent =
        Agent::from_value(settings).unwrap().capability(echo()).capability(stall().description("Coded"));
    let card = agent.start().await.unwrap().card();

    assert_eq!(card.version, "2.1.0");
    assert_eq!(card.supported_interfaces[0].url, "https://worker.internal:8443/");
    assert_eq!(card.skills.iter().map(|skill| &skill.description).collect::<Vec<_>>(), ["Declared", "Coded"]);
}

#[tokio::test]
async fn a_declared_capability_that_the_code_does_not_offer_stops_the_start() {
    let site = Site::new();
    for (declared, key) in [
        (json!({"name": "search", "description": "d"}), "agent.capabilities.0.name"),
        (
            json!({"name": "echo", "description": "d", "input_modes": ["application/json"]}),
            "agent.capabilities.0.input_modes",
        ),
    ] {
        let mut settings = site.settings("worker");
        settings["agent"]["capabilities"] = json!([declared]);
        let error = Agent::from_value(settings).unwrap().capability(echo()).start().await.unwrap_err();
        assert!(matches!(&error, SetupError::Config(error) if error.key() == Some(key)), "{error}");
    }
}

#[tokio::test]
async fn the_configured_body_limit_and_capability_timeout_hold() {
    let site = Site::new();
    let mut settings = site.settings("worker");
    settings["server"]["max_body_bytes"] = json!(8000);
    settings["agent"]["capabilities"] =
        json!([{"name": "stall", "description": "d", "timeout_seconds": 0.05}]);
    let worker =
        Agent::from_value(settings).unwrap().capabilities(vec![echo(), stall()]).start().await.unwrap();
    let planner = site.client("planner", &worker).await;

    assert!(planner.call::<_, String>("worker", "echo", &"a".repeat(4000)).await.is_ok());
    let answer = planner.call::<_, String>("worker", "echo", &"a".repeat(8000)).await;
    assert!(matches!(answer, Err(CallError::Protocol(_))), "{answer:?}");
    let answer = planner.call::<_, ()>("worker", "stall", &json!({})).await;
    assert!(matches!(answer, Err(CallError::Failed(_))), "{answer:?}");
}

#[tokio::test]
async fn the_configured_call_timeout_holds() {
    let site = Site::new();
    let worker =
        Agent::from_value(site.settings("worker")).unwrap().capability(stall()).start().await.unwrap();
    let mut settings = site.settings("planner");
    settings["peers"] = json!({"worker": {"address": worker.local_addr()}});
    settings["transport"] = json!({"timeout_seconds": 0.25});
    let planner = Agent::from_value(settings).unwrap().start().await.unwrap();

    let answer = planner.call::<_, ()>("worker", "stall", &json!({})).await;
    assert!(
        matches!(answer, Err(CallError::TimedOut(after)) if after == Duration::from_millis(250)),
        "{answer:?}"
    );
}
