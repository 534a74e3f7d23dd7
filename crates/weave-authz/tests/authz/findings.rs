use std::sync::Arc;

use serde_json::json;
use weave_authz::{
    Authorizer, Finding, FindingRole, Mode, Outcome, PolicyCheck, Rego, Rule, Rules, TrialCall,
};

use crate::{
    decisions::{EDGE_CASES, edge_input, embedded},
    fixtures::{PATIENCE, agent},
};

/// As in `Unmet 4 (Held 7)`. A policy's first rule is on line 2.
pub(crate) fn outline(findings: &[Finding]) -> String {
    let one = |finding: &Finding| {
        let head = format!("{:?} {}", finding.role(), finding.place().unwrap().1);
        if finding.causes().is_empty() { head } else { format!("{head} ({})", outline(finding.causes())) }
    };
    findings.iter().map(one).collect::<Vec<_>>().join(", ")
}

#[test]
fn findings_name_the_rule_that_decided_or_the_condition_that_stopped_it() {
    let input = json!({"action": "read", "chain": ["a", "b"], "arguments": {"n": "x"}});
    for (rules, expected) in [
        ("allow if input.action == \"write\"\nallow if input.action == \"read\"", "Decided 3"),
        ("allow := true\ndeny if input.missing\ndeny if \"a\" in input.chain", "Decided 4"),
        ("allow := true\ndeny contains x if some x in input.chain", "Decided 3"),
        ("allow := true\ndeny := false", "Decided 2"),
        ("allow := true\ndefault deny := true\ndeny := false if input.missing", "Decided 3"),
        ("default allow := true\nallow := false if input.action == `read`", "Decided 3"),
        ("allow := input.action == \"write\"", "Decided 2"),
        ("allow := false if input.missing\nelse := true if input.action\nelse := false", "Decided 3"),
        (
            "default allow := false\nallow if input.missing\nallow if {\n\"a\" in input.chain # why\n\
             some x in input.chain\nx == \"c\"\n}",
            "Decided 2, Unmet 7, Unmet 3",
        ),
        ("allow if known\nknown if listed\nlisted if input.action in {\"a\"}", "Unmet 2 (Unmet 3 (Unmet 4))"),
        ("allow if not banned\nbanned if input.missing\nbanned if input.action", "Unmet 2 (Held 4)"),
        (
            "import input.chain as hops\nallow if {\ncount(hops) == 2\nevery x in hops { x == \"a\" }\n}",
            "Unmet 5",
        ),
        ("allow if {\nx == 1\nx = count(input.chain)\n}", "Unmet 4"),
        ("allow := true\ndeny if {\ninput.action\nto_number(input.arguments.n) > 1\n}", "Failed 5"),
    ] {
        assert_eq!(outline(&embedded(rules).explain(&input)), expected, "{rules}");
    }
}

#[test]
fn a_finding_quotes_its_condition_and_the_input_that_it_read() {
    let findings =
        embedded("allow if \"a\" in [input.action, input.context.x]").explain(&json!({"action": "b"}));
    assert_eq!(findings[0].place(), Some(("test.rego", 2)));
    assert_eq!(findings[0].text(), "\"a\" in [input.action, input.context.x]");
    let inputs = [("input.action", Some(&json!("b"))), ("input.context.x", None)];
    assert_eq!(findings[0].inputs().collect::<Vec<_>>(), inputs);
}

#[test]
fn old_rego_and_several_files_are_explained_too() {
    let policy = Rego::builder()
        .policy_source("a.rego", "package a\nimport data.b\ndefault allow = false\nallow {\nb.known\n}\n")
        .policy_source("b.rego", "\u{feff}package b\r\n# é\r\nknown { input.action == \"é\" }\r\n")
        .package("a");
    let findings = policy.rego_v0(true).time_limit(PATIENCE).load().unwrap().explain(&json!({"action": "x"}));
    assert_eq!(outline(&findings), "Decided 3, Unmet 5 (Unmet 3)");
    assert_eq!(findings[1].causes()[0].place(), Some(("b.rego", 3)));
}

#[test]
fn whatever_a_policy_decides_a_rule_is_named_for_it() {
    for &(rules, outcome, _) in EDGE_CASES {
        let findings = embedded(rules).explain(&json!(edge_input()));
        let decided: Vec<_> =
            findings.iter().filter(|finding| finding.role() == FindingRole::Decided).collect();
        let all_start =
            |name| !decided.is_empty() && decided.iter().all(|rule| rule.text().starts_with(name));
        let holds = match outcome {
            Outcome::Allow => all_start("allow") || all_start("else"),
            Outcome::Denied => all_start("deny") || all_start("allow := false"),
            Outcome::Undefined => decided.is_empty(),
            _ => !findings.is_empty(),
        };
        assert!(holds, "{rules}: {findings:?}");
    }
}

#[tokio::test]
async fn simple_rules_name_the_one_that_decided_or_the_key_that_did_not_fit() {
    let everyone = || ["spiffe://example.org/agent/*".parse().unwrap()];
    let rules = Rules::new(vec![
        Rule::allow(everyone()).with_actions(["read", "delete"]),
        Rule::deny().with_actions(["delete"]),
    ]);
    let rules: Arc<dyn Authorizer> =
        Arc::new(rules.with_places(|index| Some(("f".into(), 10 + index as u32))));
    for (action, expected) in [("read", "Decided 10"), ("delete", "Decided 11"), ("write", "Unmet 10")] {
        let judgment =
            PolicyCheck::new(rules.clone()).check(&TrialCall::new(agent("a"), agent("b"), action)).await;
        assert_eq!((judgment.is_allowed(), &*outline(judgment.findings())), (action == "read", expected));
    }
}

#[tokio::test]
async fn a_check_applies_the_mode_and_its_debug_form_holds_no_payload() {
    let check = PolicyCheck::new(Arc::new(embedded("allow if input.arguments == 1")));
    let call = TrialCall::new(agent("a"), agent("b"), "read").with_data("secret");
    let judgment = check.check(&call).await;
    assert_eq!((judgment.outcome(), judgment.reason()), (Outcome::Undefined, "the policy gave no decision"));
    assert!(!format!("{call:?} {judgment:?}").contains("secret"));
    assert!(check.with_mode(Mode::Disabled).check(&call).await.is_allowed());
}
