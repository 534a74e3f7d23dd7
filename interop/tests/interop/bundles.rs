//! An agent takes its policy from bundles that `opa build` made and signed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_RSA_SHA256};
use serde_json::{Value, json};
use weave::{
    Config,
    authz::{Bundle, Outcome, Rego},
};

use crate::harness::{Domain, Process, Server, eventually, provided, succeeds};

const POLICY: &str = "package weave.authz\n\nallow if input.source_agent.name in data.team.members\n";

/// Builds `bundle.tar.gz` in `folder` from the files in its `source`.
fn build(folder: &Path, files: &[(&str, &str)], flags: &[&str]) -> PathBuf {
    for (name, text) in files {
        let path = folder.join("source").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    succeeds(
        provided("WEAVE_TEST_OPA").current_dir(folder).args(["build", "--bundle", "source"]).args(flags),
    );
    folder.join("bundle.tar.gz")
}

fn write_keys(folder: &Path, key: &KeyPair) {
    fs::write(folder.join("private.pem"), key.serialize_pem()).unwrap();
    fs::write(folder.join("public.pem"), key.public_key_pem()).unwrap();
}

#[test]
#[ignore = "needs OPA; run by cargo xtask interop"]
fn signatures_verify_with_each_kind_of_key_whatever_the_data_holds() {
    let awkward = r#"{"b": [1.0, 1e3, -0, 12345678901234567890123], "é<": "&\u2028\u007f\b\u0001 🧵", "a": {"z": null, "Z": {}}}"#;
    let files =
        [("policy.rego", POLICY), ("data.json", awkward), ("team/data.yaml", "members: [ada]\nrate: 1.50\n")];
    let ada = json!({"source_agent": {"name": "ada"}});
    for (name, algorithm) in [
        ("ES256", &PKCS_ECDSA_P256_SHA256),
        ("ES384", &PKCS_ECDSA_P384_SHA384),
        ("RS256", &PKCS_RSA_SHA256),
        ("PS512", &PKCS_RSA_SHA256),
        ("HS256", &PKCS_ECDSA_P256_SHA256),
    ] {
        let folder = tempfile::tempdir().unwrap();
        write_keys(folder.path(), &KeyPair::generate_for(algorithm).unwrap());
        let key = if name == "HS256" { "a secret of at least thirty-two bytes" } else { "private.pem" };
        let path =
            build(folder.path(), &files, &["--revision=v1", "--signing-alg", name, "--signing-key", key]);
        let bundle = match name {
            "HS256" => Bundle::file(&path).secret(|| Ok(key.to_owned())),
            _ => Bundle::file(&path).public_key(folder.path().join("public.pem")),
        };
        let rego =
            Rego::builder().bundle(bundle.clone()).load().unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!((rego.evaluate(&ada).outcome(), &*rego.revision()), (Outcome::Allow, "v1"));

        // `opa sign` leaves the files as they are, YAML too, for `tar` to pack.
        let source = folder.path().join("source");
        fs::write(source.join(".manifest"), r#"{"revision": "v2"}"#).unwrap();
        let key = if name == "HS256" { key } else { "../private.pem" };
        succeeds(provided("WEAVE_TEST_OPA").current_dir(&source).args([
            "sign",
            "--bundle",
            ".",
            "--signing-alg",
            name,
            "--signing-key",
            key,
        ]));
        succeeds(std::process::Command::new("tar").current_dir(&source).arg("-czf").arg(&path).arg("."));
        let rego = Rego::builder().bundle(bundle).load().unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!((rego.evaluate(&ada).outcome(), &*rego.revision()), (Outcome::Allow, "v2"));
    }
}

#[test]
#[ignore = "needs OPA; run by cargo xtask interop"]
fn a_bundle_says_which_syntax_each_of_its_policies_has() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        (".manifest", r#"{"rego_version": 1, "file_rego_versions": {"*/old.rego": 0}}"#),
        ("new.rego", "package weave.authz\n\nallow if is_old\n"),
        ("old.rego", "package weave.authz\n\nis_old { input.age > 9 }\n"),
    ];
    let rego = Rego::builder().bundle(Bundle::file(build(folder.path(), &files, &[]))).load().unwrap();
    assert_eq!(rego.evaluate(&json!({"age": 10})).outcome(), Outcome::Allow);
}

async fn may_call(domain: &Domain, caller: &str, agent: &Server) -> bool {
    let config = domain.config(caller, json!({"peers": {"reference": {"address": agent.address}}}));
    let outbound = Config::from_file(config).unwrap().outbound().await.unwrap();
    outbound.call::<_, String>("reference", "echo", "hello").await.is_ok()
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn an_agent_audits_the_revision_and_takes_no_older_bundle_after_a_restart() {
    let domain = Domain::new();
    let folder = domain.policy_file().parent().unwrap().to_owned();
    write_keys(&folder, &KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap());
    let publish = |revision, member| {
        let files = [("policy.rego", POLICY), ("team/data.yaml", &format!("members: [{member}]"))];
        build(&folder, &files, &["--revision", revision, "--signing-alg=ES256", "--signing-key=private.pem"]);
    };
    let bundle = json!({"path": "bundle.tar.gz", "public_key_path": "public.pem"});
    let sections = json!({"server": {"host": "127.0.0.1", "port": 0}, "authorization": {"bundle": bundle}});

    publish("9", "ada");
    let agent = domain.reference_agent_as("reference", sections.clone()).await;
    assert!(may_call(&domain, "ada", &agent).await);
    publish("10", "bob");
    eventually(async || may_call(&domain, "bob", &agent).await.then_some(())).await;
    agent.process.interrupt();

    publish("9", "ada");
    let agent = domain.reference_agent_as("reference", sections.clone()).await;
    assert!(may_call(&domain, "bob", &agent).await && !may_call(&domain, "ada", &agent).await);
    agent.process.interrupt();
    let doctor = Process::binary("weave")
        .arg("--config")
        .arg(domain.config("reference", sections.clone()))
        .arg("doctor")
        .output();
    let said = String::from_utf8(doctor.unwrap().stdout).unwrap();
    assert!(said.contains(r#"its revision "9" is older than "10""#), "{said}");

    // As at a new replica, which has only the store.
    fs::remove_dir_all(folder.join(".weave/reference/bundles")).unwrap();
    for (revision, problem) in [("9", r#""9" is older than "10""#), ("10", r#""10" is not newer than "10""#)]
    {
        publish(revision, "ada");
        let config = domain.config("reference", sections.clone());
        let start = Process::binary("reference-agent").arg(config).output().unwrap();
        let said = String::from_utf8(start.stderr).unwrap();
        assert!(!start.status.success() && said.contains(problem), "{said}");
    }
    publish("10", "bob");
    let agent = domain.reference_agent_as("reference", sections).await;
    assert!(may_call(&domain, "bob", &agent).await);
    agent.process.interrupt();

    let log = fs::read_to_string(folder.join(".weave/reference/audit.jsonl")).unwrap();
    let records = log.lines().map(|line| line.parse::<Value>().unwrap());
    let mut revisions =
        Vec::from_iter(records.filter(|it| it["action"] == "echo").map(|it| it["policy_revision"].clone()));
    revisions.dedup();
    assert_eq!(revisions, ["9", "10"]);
}
