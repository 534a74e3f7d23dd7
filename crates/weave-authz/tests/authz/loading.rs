use std::fs;

use serde_json::json;
use weave_authz::{Outcome, PolicyError, Rego, RegoBuilder};

fn source(text: &str) -> RegoBuilder {
    Rego::builder().policy_source("test.rego", text)
}

fn outcome(policy: RegoBuilder) -> Outcome {
    policy.load().unwrap().evaluate(&json!({})).outcome()
}

fn refusal(policy: RegoBuilder) -> String {
    policy.load().unwrap_err().to_string()
}

#[test]
fn old_syntax_names_its_setting_and_loads_with_it() {
    let old = source("package test\nallow { true }\ndeny[why] { why := input.why }");
    let message = refusal(old.clone());
    assert!(
        message.contains("authorization.rego_version: v0") && message.contains("test.rego:2"),
        "{message}"
    );
    let policy = old.rego_v0(true).load().unwrap();
    assert_eq!(policy.evaluate(&json!({})).outcome(), Outcome::Allow);
    assert_eq!(policy.evaluate(&json!({"why": "no"})).reason(), Some("no"));
}

#[test]
fn a_mistake_names_its_file_and_line_and_not_the_old_syntax() {
    for mistake in ["allow if ) {", "allow if nowhere == 1"] {
        let message = refusal(source(&format!("package test\n\n{mistake}\n")));
        assert!(message.contains("test.rego:3") && !message.contains("v0"), "{message}");
    }
}

#[test]
fn a_missing_builtin_is_refused_by_name_wherever_it_hides() {
    let table = [
        ("allow if http.send({}).body", "http.send"),
        ("deny if { input.never; not uuid.parse(input.id) }", "uuid.parse"),
        ("x := {k: [yaml.marshal(k)] | some k in input.keys}", "yaml.marshal"),
        ("f(x) := 1 if x else := opa.runtime()", "opa.runtime"),
        ("allow if { every x in input.xs { is_amdin(x) } }", "is_amdin"),
    ];
    for (rule, name) in table {
        let message = refusal(source(&format!("package test\n{rule}")));
        assert!(message.starts_with(&format!("test.rego:2: `{name}`")), "{message}");
    }
}

#[test]
fn a_policys_own_functions_are_found_by_every_kind_of_name() {
    let main = "package test\nimport data.lib\nimport data.lib.yes as sure\nown(x) := x\n\
                # http.send(x)\nallow if { own(true); lib.yes(1); sure(1); data.lib.yes(\"http.send(x)\") }";
    let policy = source(main).policy_source("lib.rego", "package lib\nyes(_) := true").package("test");
    assert_eq!(outcome(policy), Outcome::Allow);
}

#[test]
fn the_package_is_the_named_one_else_the_only_one_else_the_conventional_one() {
    let one = source("package a.b2\nallow := true");
    assert_eq!(outcome(one.clone()), Outcome::Allow);
    let two = one.policy_source("other", "package agentweave.authz\nallow := false");
    assert_eq!(outcome(two.clone()), Outcome::Denied);
    for name in ["a/b2", "a.b2", "/a/b2/allow", "data.a.b2"] {
        assert_eq!(outcome(two.clone().package(name)), Outcome::Allow, "{name}");
    }
    let message = refusal(two.clone().package("a"));
    assert!(message.contains("no package `a`") && message.contains("a/b2, agentweave/authz"), "{message}");
    assert!(matches!(two.package("a/../b").load(), Err(PolicyError::InvalidPackage(_))));
}

#[test]
fn files_with_a_byte_order_mark_and_crlf_are_the_same_policy() {
    let files = [
        ("p.rego", "package test\n# note\nallow if data.a + data.b == count(`x\ny`)\n"),
        ("a.json", "{\n\"a\": 1\n}\n"),
        ("b.yaml", "# note\nb: 2\n"),
    ];
    let load = |saved: fn(&str) -> String| {
        let dir = tempfile::tempdir().unwrap();
        let [policy, data @ ..] = files.map(|(name, text)| {
            fs::write(dir.path().join(name), saved(text)).unwrap();
            dir.path().join(name)
        });
        Rego::builder().policy_files([policy]).data_files(data).load().unwrap()
    };
    let (clean, windows) =
        (load(str::to_owned), load(|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    assert_eq!(windows.evaluate(&json!({})).outcome(), Outcome::Allow);
    assert_eq!(windows.revision(), clean.revision());
}

#[test]
fn missing_and_malformed_files_are_named() {
    let dir = tempfile::tempdir().unwrap();
    assert!(matches!(Rego::builder().load(), Err(PolicyError::NoPolicy)));
    assert!(refusal(Rego::builder().policy_files([dir.path().join("gone.rego")])).contains("gone.rego"));
    let table: [(&str, &[u8], &str); 4] = [
        ("broken.json", b"{\n,", "line 2"),
        ("twice.yaml", b"a: 1\na: 2", "duplicate"),
        ("list.yaml", b"- 1", "object"),
        ("wide.yaml", b"\xff\xfea\0", "UTF-8"),
    ];
    for (name, bytes, cause) in table {
        fs::write(dir.path().join(name), bytes).unwrap();
        let message = refusal(source("package test\nallow := true").data_files([dir.path().join(name)]));
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
}
