use std::{
    env, fs,
    path::Path,
    process::Command,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};
use serde_json::{Value, json};
use weave::{Config, identity::IdentityError};

use super::weave;
use crate::harness::{
    Process, Server, Spire, eventually, free_address, id, output, provided, succeeds, until,
};

/// The plugin for a company's CA, whose root and intermediate may sign only for `example.org`.
fn upstream_authority(folder: &Path) -> String {
    let authority = |name| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
        let permitted = b"\x30\x11\xa0\x0f\x30\x0d\x86\x0bexample.org".to_vec();
        params.custom_extensions.push(CustomExtension::from_oid_content(&[2, 5, 29, 30], permitted));
        params.custom_extensions[0].set_criticality(true);
        params
    };
    let root = CertifiedIssuer::self_signed(authority("root"), KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let issuing = authority("issuing").signed_by(&key, &root).unwrap();
    let files = [("bundle", root.pem()), ("cert", issuing.pem()), ("key", key.serialize_pem())].map(
        |(name, text)| {
            fs::write(folder.join(name), text).unwrap();
            format!("{name}_file_path = {:?}", folder.join(name))
        },
    );
    format!(r#"UpstreamAuthority "disk" {{ plugin_data {{ {} }} }}"#, files.join(", "))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn weave_and_go_spiffe_call_each_other_under_an_upstream_authority_with_name_constraints() {
    let folder = tempfile::tempdir().unwrap();
    let spire = Spire::with_plugin("example.org", &upstream_authority(folder.path())).await;
    spire.register("/agent/go", Path::new(provided("WEAVE_TEST_GO_PEER").get_program()), &[]);
    let go = |arguments: &[&str]| {
        Process::start(Process::go(arguments).env("SPIFFE_ENDPOINT_SOCKET", spire.endpoint()))
    };
    let mut agent = go(&["agent", "JSONRPC"]);
    let peers = json!({"peers": {"go": {"address": agent.report().await["address"]}}});
    let (reference, _) = spire.reference_agent("reference", peers, &[]).await;

    let input = json!({"target": "go", "capability": "shout", "input": "hello"});
    let message = json!({"messageId": "1", "role": "ROLE_USER", "parts": [{"data": input}], "metadata": {"skillId": "relay"}});
    let send = json!({"method": "SendMessage", "params": {"message": message}});
    let report = go(&["client", &reference.url, "GRPC"]).ask(send).await;
    assert_eq!(output(&report["results"][0]["task"])["text"], "HELLO");

    let identity = spire.client("client", json!({}), &[]).identity().await.unwrap();
    assert_eq!(identity.verify_own().unwrap().chain().len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn one_workload_picks_among_its_svids_by_id_and_hint_and_uses_jwt_svids() {
    let (spire, this) = (Spire::start("example.org").await, env::current_exe().unwrap());
    let user = format!("unix:uid:{}", rustix::process::geteuid().as_raw());
    spire.register("/agent/other", &this, &["-hint", "other"]);
    spire.register("/agent/worker", &this, &["-hint", "long", "-x509SVIDTTL", "3000"]);
    spire.register("/agent/worker", &this, &["-hint", "short", "-x509SVIDTTL", "300", "-selector", &user]);
    let identity = async |name, identity: Value| {
        Config::from_file(spire.config(name, json!({"identity": identity}))).unwrap().identity().await
    };
    for (hint, is_long) in [("short", false), ("long", true)] {
        let svid = identity("worker", json!({"spiffe_hint": hint})).await.unwrap().svid().unwrap();
        assert_eq!(svid.expires_at() > SystemTime::now() + Duration::from_secs(300), is_long);
    }
    let refusal = identity("worker", json!({"spiffe_hint": "other", "startup_timeout_seconds": 2})).await;
    assert!(refusal.unwrap_err().to_string().contains("correct `identity.spiffe_hint`"));

    let (worker, other) =
        (identity("worker", json!({})).await.unwrap(), identity("other", json!({})).await.unwrap());
    let jwt = worker.fetch_jwt("ledger").await.unwrap();
    assert_eq!(other.validate_jwt(jwt.token(), "ledger").await.unwrap().id(), &id("worker"));
    let altered = jwt.token().replacen(".eyJ", ".eyAi", 1);
    for (token, audience) in [(jwt.token(), "bank"), (&altered, "ledger")] {
        assert!(matches!(other.validate_jwt(token, audience).await, Err(IdentityError::InvalidJwt(_))));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn doctor_names_a_wrong_socket_a_missing_entry_and_a_mismatched_id() {
    let spire = Spire::start("example.org").await;
    let program = spire.workload("worker", "weave");
    let doctor = |sections| {
        let output = weave(&program, &spire.config("worker", sections), &["doctor", "--timeout", "2"])
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    let assert_says = |sections, cause| {
        let (is_well, said) = doctor(sections);
        assert!(!is_well && said.contains(cause), "{said}");
    };
    for socket in ["nothing.sock", "server.sock"] {
        let endpoint = format!("unix://{}", spire.path(socket).display());
        assert_says(json!({"identity": {"spiffe_endpoint": endpoint}}), "no Workload API answers there");
    }
    assert_says(json!({}), "has no entry for this process");

    spire.register("/ns/agents/sa/worker", &program, &[]);
    until(|| doctor(json!({"agent": {"id_template": "/ns/agents/sa/{name}"}})).0).await;
    assert_says(json!({}), r#"set `agent.id_template` to "/ns/agents/sa/{name}""#);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn agents_with_kubernetes_ids_are_called_found_and_judged_by_name() {
    let (spire, hub_address) = (Spire::start("example.org").await, free_address());
    let policy = "package weave.authz\n\nallow if input.source_agent.name in {\"client\", \"localhost\"}\n";
    fs::write(spire.path("policy.rego"), policy).unwrap();
    let set_up = |namespace: &str, name: &str, program: &str, mut sections: Value| {
        let (program, path) =
            (spire.workload(&format!("{namespace}-{name}"), program), format!("/ns/{namespace}/sa/{name}"));
        spire.register(&path, &program, &[]);
        sections["agent"] = json!({"id_template": "/ns/agents/sa/{name}", "spiffe_id": spire.id(&path)});
        (program, spire.config(name, sections))
    };
    let hub_server = json!({"operators": [spire.id("/user/*")]});
    let (program, config) = set_up(
        "agents",
        "hub",
        "weave",
        json!({"hub_server": hub_server, "server": {"port": hub_address.port()}}),
    );
    let _hub = Server::start(&mut weave(&program, &config, &["hub"])).await;
    let member = json!({"hub": {"address": hub_address}});
    // With this name, a DNS template leads to loopback.
    let (program, config) = set_up("agents", "localhost", "reference-agent", member.clone());
    let agent = Server::start(Command::new(program).env_clear().arg(config)).await;

    let (client, config) = set_up("agents", "client", "weave", member);
    let found = eventually(async || {
        Some(succeeds(&mut weave(&client, &config, &["discover", "--agent", "local*", "--json"])))
            .filter(|it| it.contains("echo"))
    });
    assert!(found.await.contains("spiffe://example.org/ns/agents/sa/localhost"));
    let call = ["call", "localhost", "echo", "--text", "hello"];
    assert_eq!(succeeds(&mut weave(&client, &config, &call)), "hello\n");

    let mut by_dns = json!({"transport": {"dns_template": format!("{{name}}:{}", agent.address.port())}});
    by_dns["agent"] = json!({"id_template": "/ns/agents/sa/{name}"});
    assert_eq!(succeeds(&mut weave(&client, &spire.config("client", by_dns.clone()), &call)), "hello\n");

    // A service account of the same name in another namespace is not `client` to the callee.
    fs::write(spire.path("any.rego"), "package weave.authz\n\nallow if input.direction == \"outbound\"\n")
        .unwrap();
    by_dns["authorization"] = json!({"policy_files": ["any.rego"]});
    let (namesake, config) = set_up("other", "client", "weave", by_dns);
    assert_eq!(weave(&namesake, &config, &call).output().unwrap().status.code(), Some(3));
}
