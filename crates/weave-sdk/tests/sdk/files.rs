use serde_json::json;
use weave::{authz::AuditLog, prelude::*};

use crate::fixture::{MINIMAL, Site, allows, id, inbound};

const YAML: &str = "# The worker.
agent:
  name: worker  # as policy knows it
  trust_domain: example.org
authorization:
  rules:
    - callers: ['spiffe://example.org/agent/planner']
transport:
  # retry: {max_attempts: 1}
";
const JSON: &str = "// The worker.
{
\t\"agent\": {\"name\": \"worker\", /* as policy knows it */ \"trust_domain\":\"example.org\"},
\t\"authorization\": {\"rules\": [{\"callers\": [\"spiffe:\\/\\/example.org/agent/planner\"]}]}
}
";
const TOML: &str = "# The worker.
[agent]
name = 'worker'  # as policy knows it
trust_domain = 'example.org'
[[authorization.rules]]
callers = ['spiffe://example.org/agent/planner']
";

#[tokio::test]
async fn every_format_reads_the_same_with_comments_a_byte_order_mark_and_crlf() {
    let site = Site::new();
    for (name, text) in [("weave.yaml", YAML), ("weave.json", JSON), ("weave.TOML", TOML)] {
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let config = Config::from_file(site.write(name, &text)).expect(&text);
            assert_eq!(config.spiffe_id(), &id("worker"));
            assert!(allows(&config, "planner").await && !allows(&config, "stranger").await, "{text}");
        }
    }
}

#[test]
fn a_file_that_holds_no_settings_is_an_error_that_names_it_and_the_cause() {
    let site = Site::new();
    for (path, cause) in [
        (site.path("absent.yaml"), "cannot read"),
        (site.path(""), "not a regular file"),
        (site.write("empty.yaml", ""), "empty"),
        (site.write("comments.yaml", "# agent:\n"), "empty"),
        (site.write("empty.json", ""), "empty"),
        (site.write("empty.toml", ""), "empty"),
        (site.write("large.yaml", "#".repeat(2 << 20)), "1 MiB"),
        (site.write("broken.yaml", "agent:\n  name: [a\n"), "line"),
        (site.write("broken.toml", "[agent]\nname = \n"), "line 2"),
        (site.write("twice.yaml", format!("{MINIMAL}{MINIMAL}")), "duplicate"),
        (site.write("twice.json", r#"{"agent": {}, "agent": {}}"#), "duplicate"),
        (site.write("deep.yaml", "[".repeat(100_000)), ""),
    ] {
        let message = Config::from_file(&path).unwrap_err().to_string();
        let problem = message.strip_prefix(path.to_str().unwrap()).expect(&message);
        assert!(problem.contains(cause), "{message}");
    }
}

#[test]
fn a_config_for_spire_and_opa_passes_its_check_offline_and_writes_nothing() {
    let site = Site::new();
    let config = site.load(
        "agent:
  name: billing
  trust_domain: shop.example
  description: Sends invoices
  version: 2.1.0
  environment: production
  capabilities:
    - {name: send_invoice, description: Sends one, input_modes: [application/json], output_modes: [text/plain]}
identity: {provider: spiffe, spiffe_endpoint: 'unix:///nowhere/agent.sock', allowed_trust_domains: [shop.example]}
authorization:
  provider: opa
  opa_endpoint: http://127.0.0.1:1
  policy_path: shop/authz
  default_action: deny
  audit: {enabled: true, destination: 'file:logs/audit.log'}
transport:
  tls_min_version: 1.3
  peer_verification: strict
  connection_pool: {max_connections: 10000, idle_timeout_seconds: 1}
  circuit_breaker: {failure_threshold: 1, recovery_timeout_seconds: 1}
  retry: {max_attempts: 10, backoff_base_seconds: 0.1, backoff_max_seconds: 1.0}
server: {host: 0.0.0.0, port: 65535, protocol: a2a}
observability:
  metrics: {enabled: false, port: 9090}
  tracing: {enabled: false, exporter: otlp, endpoint: 'http://127.0.0.1:1'}
  logging: {level: WARNING, format: text}
",
    );
    let config = config.unwrap();
    assert_eq!(config.check().unwrap(), Vec::<String>::new());
    assert_eq!(config.spiffe_id().as_str(), "spiffe://shop.example/agent/billing");
    assert_eq!(config.data_dir(), site.path(".weave/billing"));
    assert_eq!(std::fs::read_dir(site.path("")).unwrap().count(), 1);
}

#[test]
fn the_check_warns_of_what_is_legal_but_risky() {
    let site = Site::new();
    for (sections, warning) in [
        ("", "no policy is configured"),
        ("authorization: {provider: allow-all}", "every authenticated peer"),
        ("authorization: {mode: disabled}", "policy is not asked"),
        ("authorization: {mode: permissive}", "calls pass while"),
        ("authorization: {audit: {enabled: false}}", "not recorded"),
        (
            "identity: {provider: mtls-static, certificate_path: a, private_key_path: b, ca_cert_path: c}",
            "no file at",
        ),
    ] {
        let agent = "agent: {name: worker, trust_domain: example.org, environment: development}";
        let warnings = site.load(&format!("{agent}\n{sections}")).unwrap().check().unwrap();
        assert!(warnings.iter().any(|found| found.contains(warning)), "{sections}: {warnings:?}");
    }
}

#[test]
fn a_value_may_use_flat_keys_but_not_both_spellings_of_one() {
    let flat = json!({"name": "worker", "trust_domain": "example.org", "server_port": 8443, "server": {"host": "::1"}});
    assert_eq!(Config::from_value(flat).unwrap().spiffe_id(), &id("worker"));

    for (value, key) in [
        (json!({"name": "a", "trust_domain": "b", "server_port": 70_000}), Some("server.port")),
        (
            json!({"name": "a", "trust_domain": "b", "authz_provider": "allow-all"}),
            Some("authorization.provider"),
        ),
        (json!({"name": "a", "agent": {"name": "b"}}), Some("name")),
        (json!({"name": "a", "trust_domain": "b", "server_prot": 1}), Some("server_prot")),
        (json!({"name": "a", "trust_domain": "b", "identity_provider": "vault"}), Some("identity.provider")),
        (json!({"name": "a", "trust_domain": "b", "opa_endpoint": []}), Some("authorization.opa_endpoint")),
        (json!([]), None),
    ] {
        assert_eq!(Config::from_value(value).unwrap_err().key(), key);
    }
}

#[test]
fn policy_sees_the_configured_names_and_standing() {
    let config = Site::new().load(&format!(
        "{MINIMAL}
identity: {{allowed_trust_domains: [partner.example]}}
peers:
  boss: {{spiffe_id: 'spiffe://partner.example/ceo', description: Decides, url: 'https://b', capabilities: [hire]}}
  indexer:
standing:
  spiffe://partner.example/ceo: {{capabilities: [delegate], trust: 60}}"
    ));
    let config = config.unwrap();
    assert_eq!(config.roster().resolve("indexer").unwrap(), id("indexer"));
    let input = serde_json::to_value(inbound(&config, config.roster().resolve("boss").unwrap())).unwrap();
    let boss =
        json!({"name": "boss", "description": "Decides", "url": "https://b", "capabilities": ["hire"]});
    assert_eq!(input["source_agent"], boss);
    assert_eq!((&input["capabilities"], &input["trust"]), (&json!(["delegate"]), &json!(60)));
}

#[tokio::test]
async fn old_rego_loads_by_the_setting_that_its_error_names() {
    let site = Site::new();
    site.write("old.rego", "package old\nallow { input.source_agent.name == data.friend }");
    site.write("data.yaml", "friend: planner");
    let section = "authorization:\n  policy_files: [old.rego]\n  data_files: [data.yaml]";
    assert!(site.refusal(section).to_string().contains("authorization.rego_version: v0"));

    let config = site.load(&format!("{MINIMAL}{section}\n  rego_version: v0")).unwrap();
    assert!(allows(&config, "planner").await && !allows(&config, "stranger").await);
}

#[tokio::test]
async fn decisions_go_to_the_configured_audit_file() {
    let site = Site::new();
    let absolute = format!("{{destination: 'file://{}'}}", site.path("absolute.log").display());
    for (audit, file) in [
        ("{}", ".weave/worker/audit.jsonl"),
        ("{destination: 'file:logs/relative.log'}", "logs/relative.log"),
        (&absolute, "absolute.log"),
    ] {
        let rules = "rules: [{callers: ['spiffe://*/**']}]";
        let config = site.load(&format!("{MINIMAL}authorization: {{{rules}, audit: {audit}}}")).unwrap();
        config.enforcer_with(AuditLog::off()).unwrap();
        assert!(!site.path(file).exists());
        let permit = config.enforcer().unwrap().check(&inbound(&config, id("a")), AuditLevel::Info).await;
        assert_eq!(site.audit_records(file)[0]["decision_id"], permit.unwrap().decision_id());
    }
}

#[test]
fn a_minimal_file_gets_the_documented_port_and_log_line_limit() {
    let config = Site::new().load(MINIMAL).unwrap();
    assert_eq!(config.card().supported_interfaces[0].url, "https://localhost:8443/");
    assert_eq!(config.log_settings().max_line_bytes, 16_384);
}
