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
        ("- {effect: deny, operations: [CancelTasks]}", "the nearest is `CancelTask`"),
        ("- {effect: deny, operations: [tasks/cancle]}", "the nearest is `CancelTask`"),
        ("- {effect: deny, operations: [Purge]}", "custom:Purge"),
        ("- {effect: deny, operations: [delete]}", "under `actions`"),
        ("- {effect: deny, operations: [GetAgentCard]}", "public card"),
        ("- {callers: ['spiffe://*/**'], operations: [GetTaks]}", "the nearest is `GetTask`"),
        ("- {effect: deny, actions: ['delete, drop']}", "one name"),
        ("- {effect: deny, actions: ['delete ']}", "one name"),
        ("- {effect: deny, actions: ['']}", "one name"),
        ("- {effect: deny, actions: [delete], operations: [GetHealth]}", "would fit no call"),
    ];
    for (yaml, expected) in table {
        let error = serde_saphyr::from_str::<Rules>(yaml).unwrap_err().to_string();
        assert!(error.contains(expected), "{yaml}: {error}");
    }
}

#[tokio::test]
async fn a_deny_rule_holds_however_its_operation_or_action_is_spelled() {
    let table = [
        ("operations: [tasks/cancel]", "CancelTask", "work"),
        ("operations: [cancel_task]", "CancelTask", "work"),
        ("operations: [canceltask]", "CancelTask", "work"),
        ("operations: ['tasks:cancel']", "CancelTask", "work"),
        ("operations: [tasks/resubscribe]", "SubscribeToTask", "work"),
        ("operations: [tasks/pushNotificationConfig/set]", "CreateTaskPushNotificationConfig", "work"),
        ("operations: [tasks/send]", "SendMessage", "work"),
        ("operations: [message/stream]", "SendStreamingMessage", "work"),
        ("operations: [SendMessage]", "SendStreamingMessage", "work"),
        ("operations: ['custom:Purge']", "Purge", "Purge"),
        ("actions: [CancelTask]", "CancelTask", "work"),
        ("actions: [tasks/cancel]", "CancelTask", "work"),
        ("actions: [Drop-Table]", "SendMessage", "drop_table"),
    ];
    for (condition, operation, action) in table {
        let yaml = format!("[{{callers: ['spiffe://*/**']}}, {{effect: deny, {condition}}}]");
        let rules: Rules = serde_saphyr::from_str(&yaml).unwrap();
        let outcome = async |operation, action| {
            let input = PolicyInput::new(Direction::Inbound, agent("a"), agent("b"), operation);
            rules.decide(&input.with_action(action)).await.outcome()
        };
        assert_eq!(outcome(operation, action).await, Outcome::Denied, "{condition}");
        assert_eq!(outcome("GetTask", "work").await, Outcome::Allow, "{condition}");
    }
}

#[test]
fn an_effect_and_a_direction_are_read_in_any_case() {
    let read = |yaml| serde_saphyr::from_str::<Rules>(yaml).unwrap();
    assert_eq!(read("[{effect: Deny, direction: ' INBOUND'}]"), read("[{effect: deny, direction: inbound}]"));
}

#[tokio::test]
async fn an_allow_rule_grants_no_more_than_it_names() {
    let yaml = "[{callers: ['spiffe://*/**'], actions: [read], operations: [message/send, Purge]}]";
    let rules: Rules = serde_saphyr::from_str(yaml).unwrap();
    for (operation, action, expected) in [
        ("SendMessage", "read", Outcome::Allow),
        ("Purge", "read", Outcome::Allow),
        ("SendMessage", "Read", Outcome::Denied),
        ("SendStreamingMessage", "read", Outcome::Denied),
    ] {
        let input =
            PolicyInput::new(Direction::Inbound, agent("a"), agent("b"), operation).with_action(action);
        assert_eq!(rules.decide(&input).await.outcome(), expected, "{operation} {action}");
    }
}

#[tokio::test]
async fn rules_that_are_built_in_code_with_a_misspelled_deny_refuse_every_call_and_say_why() {
    let everyone = Rule::allow(["spiffe://*/**".parse().unwrap()]);
    let rules = Rules::new(vec![everyone, Rule::deny().with_operations(["CancelTasks"])]);
    let input = PolicyInput::new(Direction::Inbound, agent("a"), agent("b"), "CancelTask");
    assert_eq!(rules.decide(&input).await.outcome(), Outcome::Failed);
    assert!(rules.health().await.unwrap_err().contains("`CancelTask`"));
}
