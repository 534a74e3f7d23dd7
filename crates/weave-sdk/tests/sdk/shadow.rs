//! The shadow policy, and the other policy tools of a config.

use std::{fs, time::Instant};

use serde_json::{Value, json};
use weave::{
    authz::{FindingRole, TrialCall},
    prelude::*,
};

use crate::fixture::{MINIMAL, Site, echo, id};

/// Calls the worker, which must answer, until its shadow has been audited with `outcome`.
async fn call_until_shadowed(site: &Site, worker: &RunningAgent, outcome: &str) -> Value {
    let (planner, started) = (site.client("planner", worker).await, Instant::now());
    loop {
        assert_eq!(planner.call::<_, String>("worker", "echo", "hi").await.unwrap(), "hi");
        let log = fs::read_to_string(site.path("worker/audit.jsonl")).unwrap();
        let mut records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        if let Some(record) = records.find(|record| record["details"]["outcome"] == outcome) {
            return record;
        }
        assert!(started.elapsed().as_secs() < 60, "no shadow record is {outcome}: {log}");
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn a_broken_shadow_stops_nothing_and_once_mended_it_denies_nothing_either() {
    let site = Site::new();
    let mut settings = site.settings("worker");
    settings["authorization"]["shadow"] =
        json!({"policy_files": [site.write("next.rego", "package next\nallow if {")]});
    let config = Config::from_value(settings.clone()).unwrap();
    assert!(
        config.check().unwrap().iter().any(|warning| warning.contains("`authorization.shadow.policy_files`"))
    );

    let agent = Agent::from_file(site.write("worker.json", settings.to_string())).unwrap();
    let worker = agent.capability(echo()).start().await.unwrap();
    call_until_shadowed(&site, &worker, "failed").await;

    site.write("next.rego", "package next\nallow := input.arguments != \"hi\"\nreason := \"no greetings\"");
    let record = call_until_shadowed(&site, &worker, "denied").await;
    assert_eq!(record["event_type"], "SHADOW_CHECK");
    assert_eq!(
        [&record["details"]["differs"], &record["details"]["reason"]],
        [&json!(true), &json!("no greetings")]
    );
}

#[test]
fn a_shadow_that_could_do_nothing_is_refused_and_log_only_points_to_it() {
    let site = Site::new();
    let development = "agent: {name: worker, trust_domain: example.org, environment: development}\n";
    for (sections, key, problem) in [
        ("authorization: {shadow: {}}", "authorization.shadow", "needs `policy_files`"),
        ("authorization: {shadow: {policy_file: [a]}}", "authorization.shadow.policy_file", "policy_files"),
        ("authorization: {shadow: {provider: rules}}", "authorization.shadow.rules", "at least one"),
        (
            "authorization: {default_action: log-only}",
            "authorization.default_action",
            "`authorization.shadow`",
        ),
        (
            &format!("{development}authorization: {{shadow: {{provider: opa}}, audit: {{enabled: false}}}}"),
            "authorization.shadow",
            "while audit is off",
        ),
    ] {
        let error = site.refusal(sections);
        assert!(error.key() == Some(key) && error.to_string().contains(problem), "{sections}: {error}");
    }
}

#[test]
fn the_check_warns_of_each_policy_that_allows_an_empty_input() {
    let site = Site::new();
    site.write("open.rego", "package a\n\nallow if not input.banned\n");
    site.write("shut.rego", "package a\nallow if input.action\n");
    for (sections, key) in [
        ("authorization: {policy_files: [open.rego]}", Some("authorization")),
        (
            "authorization: {policy_files: [shut.rego], shadow: {policy_files: [open.rego]}}",
            Some("authorization.shadow"),
        ),
        ("authorization: {policy_files: [shut.rego]}\nhandoff: {policy_files: [open.rego]}", Some("handoff")),
        ("authorization: {policy_files: [shut.rego]}", None),
    ] {
        let mut warnings = site.load(&format!("{MINIMAL}{sections}")).unwrap().check().unwrap();
        warnings
            .retain(|warning| warning.contains("allows an empty input") && warning.contains("open.rego:3"));
        assert_eq!(warnings.len(), usize::from(key.is_some()), "{sections}");
        assert!(key.is_none_or(|key| warnings[0].contains(&format!("`{key}.policy_files`"))), "{warnings:?}");
    }
}

#[tokio::test]
async fn the_library_check_names_a_simple_rule_by_its_line_in_the_config() {
    let site = Site::new();
    let rules = "authorization:\n  rules:\n    - callers: [\"spiffe://*/**\"]\n    - {effect: deny, actions: [delete]}\n";
    let check = site.load(&format!("{MINIMAL}{rules}")).unwrap().policy_check().unwrap();
    let judgment = check.check(&TrialCall::new(id("planner"), id("worker"), "delete")).await;
    assert_eq!(
        (judgment.is_allowed(), &judgment.input()["source_agent"]["name"]),
        (false, &json!("planner"))
    );
    let [finding] = judgment.findings() else { panic!("{judgment:?}") };
    assert_eq!(
        (finding.role(), finding.place()),
        (FindingRole::Decided, Some((site.path("weave.yaml").to_str().unwrap(), 5)))
    );
}
