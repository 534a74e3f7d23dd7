use std::{sync::Arc, time::Duration};

use serde_json::json;
use weave_authz::{
    AgentInfo, Authorizer, Direction,
    Outcome::{self, Allow, Denied, Failed, Undefined},
    PolicyInput, Rego,
};

use crate::fixtures::{PATIENCE, agent, call};

/// A package's rules, and the outcome and reason that they give for [`edge_input`] on either engine.
pub(crate) const EDGE_CASES: &[(&str, Outcome, Option<&str>)] = &[
    ("allow := true", Allow, None),
    ("allow := false", Denied, None),
    ("other := 1", Undefined, None),
    ("allow if input.missing", Undefined, None),
    ("allow if input.missing\nreason := \"why\"", Undefined, Some("why")),
    ("allow := \"true\"", Failed, None),
    ("allow := 1", Failed, None),
    ("allow contains true", Failed, None),
    ("allow.yes := true", Failed, None),
    // Shapes of deny.
    ("allow := true\ndeny := false", Allow, None),
    ("allow := true\ndeny := []", Allow, None),
    ("allow := true\ndeny := {}", Allow, None),
    ("allow := true\ndeny if input.missing", Allow, None),
    ("allow := true\ndeny contains \"x\" if input.missing", Allow, None),
    ("allow := true\ndeny[x] := true if x := input.missing", Allow, None),
    ("allow := true\ndeny := true", Denied, None),
    ("deny := true", Denied, None),
    ("allow := true\ndeny contains \"b\"\ndeny contains \"a\"\ndeny contains 1", Denied, Some("a; b")),
    ("allow := true\ndeny := [false]", Denied, None),
    ("allow := true\ndeny[x] := true if x := input.action", Denied, None),
    ("allow := true\ndeny.late := true", Denied, None),
    ("allow := true\ndeny[\"late\"] := true", Denied, None),
    ("allow := true\ndeny.late contains \"x\"", Denied, None),
    ("allow := true\ndeny := \"no\"", Denied, Some("no")),
    ("allow := true\ndeny := \"\"", Denied, None),
    ("allow := true\ndeny := 0", Denied, None),
    ("allow := true\ndeny := null", Denied, None),
    // Conflicts and failing builtins.
    ("allow := true if input.action\nallow := false if input.operation", Failed, None),
    (
        "allow if not blocked\nblocked := true if input.action\nblocked := false if input.operation",
        Failed,
        None,
    ),
    ("allow := true\ndeny := true if input.action\ndeny := false if input.operation", Failed, None),
    ("allow if to_number(input.arguments.text) > 0", Failed, None),
    ("allow := true\ndeny if to_number(input.arguments.text) > 0", Failed, None),
    ("allow := true\ndeny if 1 / input.arguments.zero > 0", Failed, None),
    ("allow if not big(input.arguments.text)\nbig(x) if to_number(x) > 9", Failed, None),
    ("allow := true\nunused := 1 if input.action\nunused := 2 if input.operation", Allow, None),
    // Reasons.
    ("allow := true\nreason := \"r\"\ndeny_reason := \"d\"", Allow, Some("r")),
    ("allow := false\nreason := \"r\"\ndeny_reason := \"d\"", Denied, Some("d")),
    ("allow := false\nreason := \"r\"", Denied, Some("r")),
    ("allow := false\nreason := {\"code\": 7}", Denied, None),
    ("allow := false\nreason := \"a\" if input.action\nreason := \"b\" if input.operation", Denied, None),
    ("allow := true\nreason := \"a\" if input.action\nreason := \"b\" if input.operation", Allow, None),
    (
        "allow := true\ndeny := true\ndeny_reason := to_number(input.arguments.text)\nreason := \"r\"",
        Denied,
        Some("r"),
    ),
    // A missing field that is bound before it is negated.
    ("allow if { x := input.missing; not startswith(x, \"a\") }", Undefined, None),
    ("allow := true\ndeny if not known\nknown if input.missing in [1]", Denied, None),
    // Ways to reach the input.
    ("allow if input[\"action\"] == \"SendMessage\"", Allow, None),
    ("allow if count(input) == 22", Allow, None),
    ("import input.arguments as given\nallow if given.zero == 0", Allow, None),
    ("import input as request\nallow if request.version == 1", Allow, None),
    ("allow if object.get(input, \"direction\", \"\") == \"inbound\"", Allow, None),
    ("allow if { every x in [1] { x == input.version } }", Allow, None),
    ("allow if count([1 | input.trust == null]) == 1", Allow, None),
    ("allow if { input.x == 1 with input.x as input.version }", Allow, None),
    ("allow := false if input.missing else := input.resource == \"\"", Allow, None),
];

pub(crate) fn edge_input() -> PolicyInput {
    call().with_arguments(Arc::new(json!({"text": "secret", "zero": 0})))
}

pub(crate) fn embedded(rules: &str) -> Rego {
    let policy = Rego::builder().policy_source("test.rego", format!("package test\n{rules}\n"));
    policy.time_limit(PATIENCE).load().unwrap_or_else(|error| panic!("{rules}: {error}"))
}

#[tokio::test]
async fn only_a_true_allow_without_a_deny_passes() {
    for &(rules, outcome, reason) in EDGE_CASES {
        let verdict = embedded(rules).decide(&edge_input()).await;
        assert_eq!((verdict.outcome(), verdict.reason()), (outcome, reason), "{rules}: {verdict:?}");
    }
}

#[tokio::test]
async fn an_evaluation_error_names_its_place_and_not_the_input() {
    let verdict = embedded("allow if input.arguments.text + 1").decide(&edge_input()).await;
    let detail = verdict.detail().unwrap();
    assert!(detail.contains("test.rego:2:") && !detail.contains("secret"), "{detail}");
}

#[tokio::test]
async fn a_deny_from_a_package_below_or_from_data_counts() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data.json");
    std::fs::write(&data, r#"{"test": {"deny": true}}"#).unwrap();
    let allowing = Rego::builder().policy_source("a", "package test\nallow := true").package("test");
    for policy in
        [allowing.clone().policy_source("b", "package test.deny\nlate := true"), allowing.data_files([data])]
    {
        assert_eq!(policy.load().unwrap().decide(&call()).await.outcome(), Denied);
    }
}

#[tokio::test]
async fn an_endless_policy_is_stopped_by_the_time_limit() {
    let rules = "package test\nn := numbers.range(1, 2000)\nallow if { some a in n; some b in n; some c in n; a + b + c < 0 }";
    let policy =
        Rego::builder().policy_source("slow", rules).time_limit(Duration::from_millis(20)).load().unwrap();
    let verdict = policy.decide(&call()).await;
    assert_eq!(verdict.outcome(), Failed);
    assert!(verdict.detail().unwrap().contains("time limit"), "{verdict:?}");
}

#[tokio::test]
async fn a_slow_decision_leaves_the_runtime_to_others() {
    let policy = Rego::builder().time_limit(Duration::from_secs(1)).policy_source(
        "slow",
        r#"package test
        allow := true
        deny if { input.action == "slow"; n := numbers.range(1, 2000); some a in n; some b in n; some c in n; a + b + c < 0 }"#,
    );
    let (policy, slow) = (policy.load().unwrap(), call().with_action("slow"));
    let other = PolicyInput::new(Direction::Inbound, agent("other"), agent("worker"), "SendMessage");
    let mut slow = policy.decide(&slow);
    tokio::select! {
        biased;
        verdict = &mut slow => panic!("it kept the thread, and gave {verdict:?}"),
        verdict = policy.decide(&other) => assert_eq!(verdict.outcome(), Allow),
    }
    assert_eq!(slow.await.outcome(), Failed);
}

#[tokio::test]
async fn a_remembered_verdict_answers_only_the_same_question() {
    let by_action = embedded(r#"allow := input.action == "read""#);
    for (action, outcome) in [("read", Allow), ("write", Denied), ("read", Allow), ("write", Denied)] {
        assert_eq!(by_action.decide(&call().with_action(action)).await.outcome(), outcome);
    }
    let (by_chance, mut allowed) = (embedded(r#"allow := rand.intn("coin", 2) == 0"#), 0);
    for _ in 0..64 {
        allowed += usize::from(by_chance.decide(&call()).await.outcome() == Allow);
    }
    assert!((1..64).contains(&allowed), "{allowed} of 64");
}

#[tokio::test]
async fn a_remembered_allow_does_not_answer_for_a_rule_that_reaches_the_message() {
    for deny in [
        "deny if input.arguments == 2",
        "deny if is_two\nis_two if input.arguments == 2",
        "deny if two(input)\ntwo(call) if call.arguments == 2",
        "deny if data.test.is_two\nis_two if { some key in [\"arguments\"]; input[key] == 2 }",
        "deny if { walk(input, [path, 2]); path == [\"arguments\"] }",
    ] {
        let policy = embedded(&format!("allow if input.operation == \"SendMessage\"\n{deny}"));
        for (number, outcome) in [(1, Allow), (2, Denied), (1, Allow), (2, Denied)] {
            let input = call().with_arguments(Arc::new(json!(number)));
            assert_eq!(policy.decide(&input).await.outcome(), outcome, "{deny}");
        }
    }
}

#[tokio::test]
async fn deeply_nested_arguments_are_still_judged() {
    let nested = (0..120).fold(json!(1), |inner, _| json!([inner]));
    let input = call().with_arguments(Arc::new(json!({"amount": 500, "padding": nested})));
    let verdict = embedded("allow := true\ndeny if input.arguments.amount > 100").decide(&input).await;
    assert_eq!(verdict.outcome(), Denied);
}

#[tokio::test]
async fn a_policy_about_agent_names_decides_by_pair_and_its_deny_overrides() {
    let policy = embedded(
        r#"
        default allow := false
        allow if { input.source_agent.name == "conductor" }
        allow if {
            input.source_agent.name == "scout"
            input.target_agent.name == "conductor"
        }
        allow if { input.target_agent.name == "glossary" }
        deny if {
            input.source_agent.name == "guest"
            input.target_agent.name == "glossary"
        }"#,
    );
    let table = [
        ("conductor", "vault", Allow),
        ("scout", "conductor", Allow),
        ("scout", "vault", Denied),
        ("scout", "glossary", Allow),
        ("guest", "glossary", Denied),
        ("spiffe://partner.example/agent/conductor", "vault", Denied),
    ];
    for (source, target, outcome) in table {
        let input = call().with_agents(AgentInfo::new(source), AgentInfo::new(target));
        assert_eq!(policy.decide(&input).await.outcome(), outcome, "{source} to {target}");
    }
}
