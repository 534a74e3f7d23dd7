use crate::fixture::{MINIMAL, Site};

const PEM_FILES: &str = "provider: mtls-static, certificate_path: a, private_key_path: b, ca_cert_path: c";
const RULES: &str = "rules: [{callers: ['spiffe://*/**']}]";

/// Each case is the sections, the key at fault and a part of the reason.
#[track_caller]
fn assert_refused(cases: &[(&str, &str, &str)]) {
    let site = Site::new();
    for (sections, key, reason) in cases {
        let error = site.refusal(sections);
        let message = error.to_string();
        assert_eq!(error.key(), Some(*key), "{message}");
        let line = error.line().map(|line| format!(":{line}")).unwrap_or_default();
        assert!(
            message.contains(&format!("weave.yaml{line}: `{key}`: ")) && message.contains(reason),
            "{message}"
        );
    }
}

fn agent(keys: &str) -> String {
    format!("agent: {{name: worker, trust_domain: example.org, {keys}}}")
}

#[test]
fn an_unknown_key_names_the_nearest_valid_one() {
    assert_refused(&[
        ("autorization: {}", "autorization", "`authorization`"),
        ("server: {prot: 1}", "server.prot", "`server.port`"),
        ("transport: {retry: {attempts: 1}}", "transport.retry.attempts", "`transport.retry.max_attempts`"),
        ("peers: {a.b: {adress: 'a:1'}}", "peers.a.b.adress", "`peers.a.b.address`"),
        (
            "authorization: {rules: [{caller: []}]}",
            "authorization.rules.0.caller",
            "`authorization.rules.0.callers`",
        ),
        ("agent: {nmae: a}", "agent.nmae", "`agent.name`"),
        ("ai: {modle: m}", "ai.modle", "`ai.model`"),
        ("sidecar: {upstraem: u}", "sidecar.upstraem", "`sidecar.upstream`"),
    ]);
}

#[test]
fn a_setting_that_could_have_no_effect_is_an_error() {
    let same_id = "peers: {a: {}, b: {spiffe_id: 'spiffe://example.org/agent/a'}}";
    let files = |key| format!("identity: {{{PEM_FILES}, {key}}}");
    assert_refused(&[
        (
            "authorization: {policy_files: [p], opa_endpoint: 'http://a'}",
            "authorization.opa_endpoint",
            "`rego`",
        ),
        (&format!("authorization: {{policy_files: [p], {RULES}}}"), "authorization.policy_files", "`rules`"),
        (&format!("authorization: {{provider: opa, {RULES}}}"), "authorization.rules", "no effect"),
        ("authorization: {rego_version: v0}", "authorization.rego_version", "`opa`"),
        ("identity: {certificate_path: a}", "identity.certificate_path", "`provider: mtls-static`"),
        (&files("startup_timeout_seconds: 1"), "identity.startup_timeout_seconds", "no effect"),
        (
            &files("federated_bundles: {b.org: b}"),
            "identity.federated_bundles.b.org",
            "allowed_trust_domains",
        ),
        (
            &files("federated_bundles: {example.org: b}"),
            "identity.federated_bundles.example.org",
            "ca_cert_path",
        ),
        ("peers: {a: {spiffe_id: 'spiffe://b.org/a'}}", "peers.a.spiffe_id", "allowed_trust_domains"),
        (same_id, "peers.b.spiffe_id", "already the peer `a`"),
        ("standing: {'spiffe://b.org/a': {trust: 1}}", "standing.spiffe://b.org/a", "allowed_trust_domains"),
        (
            "authorization: {audit: {destination: stdout, max_rotated_files: 2}}",
            "authorization.audit.max_rotated_files",
            "no effect",
        ),
        ("authorization: {audit: {max_file_bytes: 100}}", "authorization.audit.max_file_bytes", "from 16384"),
        ("tasks: {max_running: 1, max_running_per_caller: 2}", "tasks.max_running_per_caller", "no effect"),
    ]);
}

#[test]
fn what_is_not_offered_is_refused_with_the_reason() {
    let audit = |to| format!("authorization: {{audit: {{destination: '{to}'}}}}");
    assert_refused(&[
        ("transport: {tls_min_version: 1.2}", "transport.tls_min_version", "in the clear"),
        ("transport: {tls_min_version: '1.2'}", "transport.tls_min_version", "in the clear"),
        ("transport: {peer_verification: log-only}", "transport.peer_verification", "verified peer"),
        ("authorization: {default_action: log-only}", "authorization.default_action", "always refused"),
        (&audit("syslog://logs"), "authorization.audit.destination", "not offered"),
        (&audit("https://logs"), "authorization.audit.destination", "not offered"),
        (&audit("file://audit.log"), "authorization.audit.destination", "absolute path"),
        ("observability: {tracing: {exporter: zipkin}}", "observability.tracing.exporter", "OTLP"),
        ("observability: {tracing: {endpoint: 'otel:4317'}}", "observability.tracing.endpoint", "URL"),
        ("observability: {tracing: {endpoint: 'http://a:b@otel'}}", "observability.tracing.endpoint", "user"),
        ("observability: {tracing: {endpoint: 'http://otel/v1'}}", "observability.tracing.endpoint", "gRPC"),
        ("observability: {tracing: {sample_rate: 1.5}}", "observability.tracing.sample_rate", "0 to 1"),
        ("observability: {tracing: {ca_cert_path: ca.pem}}", "observability.tracing.ca_cert_path", "https"),
        ("observability: {metrics: {port: 8443}}", "observability.metrics.port", "must differ"),
        ("observability: {metrics: {host: a.example}}", "observability.metrics.host", "IP address"),
        ("tasks: {store: 'redis://cache'}", "tasks.store", "`memory`"),
    ]);
}

#[test]
fn production_is_the_default_and_refuses_to_go_without_policy_or_audit() {
    for (section, key) in [
        ("authorization: {provider: allow-all}", "authorization.provider"),
        ("authorization: {mode: disabled}", "authorization.mode"),
        ("authorization: {audit: {enabled: false}}", "authorization.audit.enabled"),
    ] {
        assert_refused(&[(section, key, "refused in production")]);
        assert!(Site::new().load(&format!("{}\n{section}", agent("environment: staging"))).is_ok());
    }
}

#[test]
fn a_value_out_of_its_range_says_what_would_fit() {
    let twice = agent("capabilities: [{name: a, description: b}, {name: a, description: c}]");
    assert_refused(&[
        ("agent: {name: worker}", "agent.trust_domain", "required"),
        ("agent: {name: My_Agent, trust_domain: a}", "agent.name", "lower-case"),
        ("agent: {name: a, trust_domain: 'spiffe://a'}", "agent.trust_domain", "DNS name"),
        (&agent("spiffe_id: 'spiffe://b.org/a'"), "agent.spiffe_id", "spiffe://example.org/"),
        (&agent("environment: [a]"), "agent.environment", "a word"),
        (&agent("environment: prod"), "agent.environment", "development, staging, production"),
        (&agent("version: 1.10"), "agent.version", "quotes"),
        (&agent("capabilities: [{name: a}]"), "agent.capabilities.0.description", "required"),
        (&twice, "agent.capabilities.1.name", "twice"),
        ("identity: {provider: mtls-static}", "identity.certificate_path", "needs"),
        ("identity: {spiffe_endpoint: /run/agent.sock}", "identity.spiffe_endpoint", "unix://"),
        ("authorization: [allow-all]", "authorization", "a section"),
        ("authorization:\n  rules:\n  # - callers: []", "authorization.rules", "empty"),
        ("authorization: {policy_files: p.rego}", "authorization.policy_files", "a list"),
        ("authorization: {policy_files: [absent.rego]}", "authorization.policy_files", "absent.rego"),
        ("authorization: {opa_endpoint: 'ftp://a'}", "authorization.opa_endpoint", "base URL"),
        ("transport: {retry: {max_attempts: 11}}", "transport.retry.max_attempts", "1 to 10"),
        ("transport: {retry: {backoff_base_seconds: 31}}", "transport.retry.backoff_base_seconds", "above"),
        ("transport: {timeout_seconds: 1e300}", "transport.timeout_seconds", "seconds"),
        ("transport: {timeout_seconds: -1}", "transport.timeout_seconds", "seconds"),
        ("transport: {dns_template: 'a:1'}", "transport.dns_template", "{name}"),
        ("server: {port: 80.5}", "server.port", "whole number from 0 to 65535"),
        ("server: {host: worker.internal}", "server.host", "IP address"),
        ("server: {public_url: 'http://a'}", "server.public_url", "https://"),
        ("peers: {a: {address: a}}", "peers.a.address", "host:port"),
        ("peers: {'a/b': {spiffe_id: 'spiffe://example.org/c'}}", "peers.a/b", "only letters"),
        (
            "standing: {'spiffe://example.org/a': {trust: 101}}",
            "standing.spiffe://example.org/a.trust",
            "0 to 100",
        ),
    ]);
}

#[test]
fn an_external_peer_is_https_with_one_credential_and_nothing_of_a_workload() {
    let at = |url| format!("peers: {{a: {{external: {{url: '{url}'}}}}}}");
    let with = |keys| format!("peers: {{a: {{external: {{url: 'https://a.test', {keys}}}}}}}");
    let beside = |key| format!("peers: {{a: {{{key}, external: {{url: 'https://a.test'}}}}}}");
    assert_refused(&[
        ("peers:\n  a:\n    external:\n    # url: x", "peers.a.external.url", "required"),
        (&at("http://localhost"), "peers.a.external.url", "https://"),
        (&at("a.test"), "peers.a.external.url", "https://"),
        (&at("https://a.test/?key=1"), "peers.a.external.url", "query"),
        (&at("https://a.test/.well-known/agent-card.json"), "peers.a.external.url", "not its card's"),
        (&with("bearer_token_file: a, api_key_env: B"), "peers.a.external.api_key_env", "one credential"),
        (&with("api_key_header: X-Key"), "peers.a.external.api_key_header", "no effect"),
        (&with("api_key_header: Host, api_key_env: A"), "peers.a.external.api_key_header", "X-API-Key"),
        (&with("bearer_token_env: $TOKEN"), "peers.a.external.bearer_token_env", "name of a variable"),
        (&beside("address: 'a:1'"), "peers.a.address", "no effect"),
        (&beside("spiffe_id: 'spiffe://example.org/a'"), "peers.a.spiffe_id", "no effect"),
        (&beside("binding: grpc"), "peers.a.binding", "JSON-RPC or REST"),
    ]);
}

#[test]
fn no_workload_may_be_in_the_trust_domain_of_external_peers() {
    assert_refused(&[
        ("agent: {name: a, trust_domain: external.invalid}", "agent.trust_domain", "reserved"),
        (
            "identity: {allowed_trust_domains: [external.invalid]}",
            "identity.allowed_trust_domains",
            "reserved",
        ),
        ("peers: {a: {spiffe_id: 'spiffe://external.invalid/peer/a'}}", "peers.a.spiffe_id", "reserved"),
    ]);
}

#[test]
fn webhook_rules_that_would_not_mean_what_they_say_are_refused() {
    assert_refused(&[
        ("push: {allowed_hosts: []}", "push.allowed_hosts", "empty"),
        ("push:\n  allowed_hosts:\n  # - a.test", "push.allowed_hosts", "empty"),
        ("push: {allowed_hosts: ['https://a.test']}", "push.allowed_hosts.0", "no scheme"),
        ("push: {allowed_networks: [10.0.0.0/33]}", "push.allowed_networks.0", "10.0.0.0/8"),
        ("push: {enabled: false, allowed_hosts: [a.test]}", "push.allowed_hosts", "no effect"),
    ]);
}

#[test]
fn keys_that_the_store_would_ignore_are_refused() {
    assert_refused(&[
        ("tasks: {max_finished: 5}", "tasks.max_finished", "no effect without `store: memory`"),
        ("tasks: {store: 'postgres://db', max_store_bytes: 5}", "tasks.max_store_bytes", "no effect"),
        ("tasks: {store: memory, lease_seconds: 5}", "tasks.lease_seconds", "no effect"),
        ("tasks: {lease_seconds: 5}", "tasks.lease_seconds", "no effect"),
        ("tasks: {lease_seconds: 0}", "tasks.lease_seconds", "from 0.1"),
        ("tasks: {retention_seconds: 0}", "tasks.retention_seconds", "`forever`"),
        ("tasks: {retention_seconds: never}", "tasks.retention_seconds", "`forever`"),
    ]);
}

#[test]
fn an_approval_webhook_needs_a_private_url_and_one_secret() {
    let webhook = |keys| format!("approvals: {{webhook: {{{keys}}}}}");
    assert_refused(&[
        (
            "approvals: {console_url: 'https://a.test'}",
            "approvals.console_url",
            "no effect without `webhook`",
        ),
        (
            "approvals: {console_url: 'http://a.test', webhook: {url: 'https://a.test', secret_env: A}}",
            "approvals.console_url",
            "https",
        ),
        (&webhook("secret_env: A"), "approvals.webhook.url", "required"),
        (&webhook("url: 'http://a.test', secret_env: A"), "approvals.webhook.url", "https"),
        (&webhook("url: 'https://a.test'"), "approvals.webhook", "`secret_file` or `secret_env`"),
        (&webhook("url: 'https://a.test', secret_env: a-b"), "approvals.webhook.secret_env", "not its value"),
        (
            &webhook("url: 'https://a.test', secret_file: a, secret_env: A"),
            "approvals.webhook.secret_env",
            "no effect",
        ),
    ]);
}

#[test]
fn passwords_and_control_characters_stay_out_of_errors_and_debug() {
    let site = Site::new();
    for sections in [
        "tasks: {store: 'mysql://me:hunter2@db'}",
        "tasks: {store: 'postgres://me:hunter2@db', max_finished: 1}",
        "tasks: {store: 'postgres://me:hunter2@db}",
        "tasks:\n  store: postgres://me:hunter2@db\n lease_seconds: 1",
        "tasks: {retention_seconds: 'postgres://me:hunter2@db'}",
        "tasks: 'postgres://me:hunter2@db'",
        "authorization: {audit: {destination: 'https://me:hunter2@logs'}}",
        "peers: {a: {external: {url: 'https://me:hunter2@a.test'}}}",
        "peers: {a: {external: {url: 'https://a.test', bearer_token_env: sk-hunter2}}}",
        "\"\\e[2J\": 1",
    ] {
        let message = site.refusal(sections).to_string();
        assert!(!message.contains("hunter2") && !message.contains('\x1b'), "{message:?}");
    }
    let config = site.load(&format!("{MINIMAL}authorization: {{opa_endpoint: 'http://me:hunter2@opa'}}"));
    assert!(!format!("{:?}", config.unwrap()).contains("hunter2"));
}
