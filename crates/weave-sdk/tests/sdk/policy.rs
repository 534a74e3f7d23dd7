//! A configured policy that is slow, and deny rules that cannot mean what they seem to.

use futures::future::join_all;
use serde_json::json;
use weave::{
    a2a::{ErrorKind, Message},
    prelude::*,
};

use crate::fixture::{MINIMAL, Site, echo};

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_on_a_slow_policy_is_told_to_wait_and_an_input_that_breaks_it_is_not() {
    let site = Site::new();
    let policy = r#"package slow
        default allow := false
        allow if input.arguments == "quick"
        allow if {
            input.arguments == "broken"
            to_number(input.arguments) > 0
        }
        allow if {
            input.arguments == "slow"
            some a in numbers.range(1, 3000)
            some b in numbers.range(1, 3000)
            a + b < 0
        }"#;
    let mut settings = site.settings("worker");
    settings["authorization"] = json!({"policy_files": [site.write("slow.rego", policy)]});
    let worker = Agent::from_value(settings).unwrap().capability(echo()).start().await.unwrap();
    let client = site.client("planner", &worker).await.client("worker").unwrap();
    let send = |text: &'static str| client.send_message(Message::user(text).with_skill("echo"));

    let refusals: Vec<_> =
        join_all((0..49).map(|_| send("slow"))).await.into_iter().map(Result::unwrap_err).collect();
    assert!(refusals.iter().all(|refusal| refusal.retry_after().is_some()), "{refusals:?}");
    let count = |kind| refusals.iter().filter(|refusal| refusal.kind() == kind).count();
    let (timed_out, busy) = (count(ErrorKind::Unavailable), count(ErrorKind::RateLimited));
    assert!(timed_out > 0 && busy > 0 && timed_out + busy == 49, "{refusals:?}");

    // The first client's circuit has counted the time-outs.
    let client = site.client("planner", &worker).await.client("worker").unwrap();
    let send = |text: &'static str| client.send_message(Message::user(text).with_skill("echo"));
    assert_eq!(send("broken").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    send("quick").await.unwrap();
}

fn denying(condition: &str) -> String {
    format!(
        "authorization:\n  rules:\n    - callers: ['spiffe://*/**']\n    - {{effect: deny, {condition}}}\n"
    )
}

#[test]
fn a_deny_rule_whose_pattern_misses_what_it_aims_at_is_refused() {
    for (key, pattern, cause) in [
        ("callers", "spiffe://exmaple.org/agent/intern", "`example.org`"),
        ("callees", "spiffe://example.com/agent/vault", "`example.org`"),
        ("callers", "spiffe://example.org/agents/intern", "`agent`"),
        ("callers", "spiffe://example.org/Agent/intern", "`agent`"),
        ("callers", "spiffe://example.org/*", "/**"),
        ("callers", "spiffe://*/*", "/**"),
        ("callers", "spiffe://example.org/agent", "/**"),
    ] {
        let error = Site::new().refusal(&denying(&format!("{key}: ['{pattern}']")));
        assert_eq!(error.key(), Some(&*format!("authorization.rules.1.{key}")), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_check_names_a_deny_rule_that_fits_no_call_of_this_agent() {
    for (condition, is_idle) in [
        ("direction: outbound, callers: ['spiffe://example.org/agent/intern']", true),
        ("direction: inbound, callees: ['spiffe://example.org/agent/intern']", true),
        ("callers: ['spiffe://partner.example/**']", true),
        ("callers: ['spiffe://example.org/agent/intern']", false),
        ("callees: ['spiffe://external.invalid/model/*']", false),
        ("callers: ['spiffe://example.org/user/*', 'spiffe://*/ns/**']", false),
    ] {
        let warnings =
            Site::new().load(&format!("{MINIMAL}{}", denying(condition))).unwrap().check().unwrap();
        assert_eq!(warnings.iter().any(|warning| warning.contains("rules.1")), is_idle, "{condition}");
    }
}

#[tokio::test]
async fn an_agent_does_not_start_under_a_deny_rule_that_misspells_its_capability() {
    for (rule, starts) in [
        (json!({"actions": ["ecoh"]}), false),
        (json!({"actions": ["echos"], "direction": "inbound"}), false),
        (json!({"actions": ["shout"], "direction": "inbound"}), true),
        (json!({"actions": ["ecoh"], "direction": "outbound"}), true),
        (json!({"actions": ["shout", "echo", "ListTasks"]}), true),
    ] {
        let (site, mut rule) = (Site::new(), rule);
        let mut settings = site.settings("worker");
        rule["effect"] = "deny".into();
        settings["authorization"]["rules"].as_array_mut().unwrap().push(rule.clone());
        match Agent::from_value(settings).unwrap().capability(echo()).start().await {
            Ok(_) => assert!(starts, "{rule}"),
            Err(error) => assert!(!starts && error.to_string().contains("`echo`"), "{rule}: {error}"),
        }
    }
}

#[tokio::test]
async fn an_agent_does_not_start_under_a_deny_rule_that_has_an_operation_for_an_action() {
    for (action, operation) in [("SendMessage", "`SendMessage`"), ("cancel_task", "`CancelTask`")] {
        let site = Site::new();
        let mut settings = site.settings("worker");
        let rule = json!({"effect": "deny", "actions": [action]});
        settings["authorization"]["rules"].as_array_mut().unwrap().push(rule);
        let error = Agent::from_value(settings).unwrap().capability(echo()).start().await.unwrap_err();
        assert!(error.to_string().contains(operation), "{error}");
    }
}

#[test]
fn the_check_names_an_input_key_that_does_not_exist() {
    let site = Site::new();
    site.write("typo.rego", "package a\nallow if input.action\ndeny if input.caller_id == \"x\"\n");
    let config = site.load(&format!("{MINIMAL}authorization: {{policy_files: [typo.rego]}}")).unwrap();
    let warnings = config.check().unwrap().join("\n");
    assert!(warnings.contains("typo.rego:3:9: the input has no key \"caller_id\""), "{warnings}");
}
