use weave_authz::{Authorizer, Direction, Outcome, PolicyInput, Rule, Rules};

use crate::fixtures::{agent, call};

const RULES: &str = r#"
- callers: ["spiffe://example.org/agent/*"]
  callees: ["spiffe://example.org/agent/worker"]
  actions: [search, delete]
  reason: colleagues may search
- effect: deny
  actions: [delete]
  operations: [SendMessage]
  direction: inbound
  reason: nobody deletes
"#;

#[tokio::test]
async fn every_condition_must_fit_and_deny_wins_wherever_it_stands() {
    use Direction::{Inbound, Outbound};
    let rules: Rules = serde_saphyr::from_str(RULES).unwrap();
    let foreign = "spiffe://partner.example/agent/planner".parse().unwrap();
    let allowed = (Outcome::Allow, Some("colleagues may search"));
    let unlisted = (Outcome::Denied, Some("no rule allows this call"));
    let table = [
        (Inbound, agent("a"), "worker", "SendMessage", "search", allowed),
        (Inbound, agent("a"), "worker", "SendMessage", "delete", (Outcome::Denied, Some("nobody deletes"))),
        (Outbound, agent("a"), "worker", "SendMessage", "delete", allowed),
        (Inbound, agent("a"), "worker", "GetTask", "delete", allowed),
        (Inbound, agent("a"), "worker", "SendMessage", "searching", unlisted),
        (Inbound, agent("a"), "other", "SendMessage", "search", unlisted),
        (Inbound, foreign, "worker", "SendMessage", "search", unlisted),
    ];
    for (direction, caller, callee, operation, action, expected) in table {
        let input = PolicyInput::new(direction, caller, agent(callee), operation).with_action(action);
        let verdict = rules.decide(&input).await;
        assert_eq!((verdict.outcome(), verdict.reason()), expected, "{input:?}");
    }
}

#[test]
fn rules_built_in_code_equal_those_read_from_yaml() {
    let built = Rules::new(vec![
        Rule::allow(["spiffe://example.org/agent/*".parse().unwrap()])
            .with_callees(["spiffe://example.org/agent/worker".parse().unwrap()])
            .with_actions(["search", "delete"])
            .with_reason("colleagues may search"),
        Rule::deny()
            .with_actions(["delete"])
            .with_operations(["SendMessage"])
            .with_direction(Direction::Inbound)
            .with_reason("nobody deletes"),
    ]);
    assert_eq!(built, serde_saphyr::from_str(RULES).unwrap());
}

#[tokio::test]
async fn no_rules_or_no_callers_allow_nobody() {
    for rules in [Rules::new(vec![]), Rules::new(vec![Rule::allow([])])] {
        assert_eq!(rules.decide(&call()).await.outcome(), Outcome::Denied);
    }
}

#[test]
fn a_rule_that_would_not_mean_what_it_seems_to_is_refused() {
    let table = [
        ("[]", "empty"),
        ("- actions: [search]", "must name its `callers`"),
        ("- callers: []", "`callers` is empty"),
        ("- callers: ['spiffe://*/**']\n  actions:\n  # - search", "`actions` is empty"),
        ("- callers: ['spiffe://*/**']\n  action: [search]", "unknown field"),
        ("- effect: deny\n  actions: ['*']", "exact names"),
        ("- effect: block", "unknown variant"),
    ];
    for (yaml, expected) in table {
        let error = serde_saphyr::from_str::<Rules>(yaml).unwrap_err().to_string();
        assert!(error.contains(expected), "{yaml}: {error}");
    }
}
