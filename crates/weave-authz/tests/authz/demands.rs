//! `require_approval`.

use std::sync::Arc;

use serde_json::{Value, json};
use weave_authz::{
    AllowAll, AuditLevel, Authorizer, Case, Direction, Enforcer, Mode, Outcome, PolicyCheck, PolicyInput,
    RecordedDecision, TrialCall, Unjudged, Verdict, async_trait,
};

use crate::{
    decisions::embedded,
    findings::outline,
    fixtures::{Recorder, agent, call, eventually},
};

const LARGE: &str = r#"allow := true
require_approval contains {"approvers": ["group:corp/finance"], "quorum": 2, "title": title} if {
    input.arguments.amount > 1000
    title := sprintf("Pay %v", [input.arguments.payee])
}"#;

/// Values of the rule that must fail a decision, and a word of the cause.
const MALFORMED: &[(&str, &str)] = &[
    (":= true", "not a set"),
    (":= false", "not a set"),
    (r#":= {"approvers": ["group:corp/a"]}"#, "not a set"),
    (r#"contains "group:corp/a""#, "not an object"),
    (r#"contains {"approvers": ["group:corp/a"], "qorum": 2}"#, "none of"),
    (r#"contains {"quorum": 2}"#, "`approvers`"),
    (r#"contains {"approvers": []}"#, "`approvers`"),
    (r#"contains {"approvers": "group:corp/a"}"#, "`approvers`"),
    (r#"contains {"approvers": ["group:corp/a", input.arguments.payee]}"#, "`approvers`"),
    (r#"contains {"approvers": ["group:corp/a"], "quorum": 0}"#, "`quorum`"),
    (r#"contains {"approvers": ["group:corp/a"], "quorum": 1.5}"#, "`quorum`"),
    (r#"contains {"approvers": ["group:corp/a"], "quorum": "2"}"#, "`quorum`"),
    (r#"contains {"approvers": ["group:corp/a"], "quorum": 65}"#, "`quorum`"),
    (r#"contains {"approvers": ["group:corp/a"], "title": 7}"#, "`title`"),
    (r#"contains {"approvers": ["group:corp/a"], "expires_in_seconds": -1}"#, "`expires_in_seconds`"),
    (r#"contains {"approvers": ["group:corp/a"], "signed_in_within_seconds": null}"#, "`signed_in_within"),
    (r#"contains {"approvers": ["group:corp/a"], "quorum": n} if some n in numbers.range(1, 17)"#, "over 16"),
    (r#"contains {"approvers": ["group:corp/a"]} if to_number(input.arguments.payee) > 1"#, ""),
];

fn pay(operation: &str, amount: u64) -> PolicyInput {
    PolicyInput::new(Direction::Inbound, agent("planner"), agent("worker"), operation)
        .with_action("pay")
        .with_arguments(json!({"amount": amount, "payee": "secret"}))
}

/// The policies that [`assert_read_by`] asks, in its order.
pub(crate) fn policies() -> Vec<String> {
    let several = r#"allow := true
require_approval contains {"approvers": {"user:corp/b", "spiffe://example.org/user/*"}, "expires_in_seconds": 60}
require_approval contains {"approvers": ["group:corp/a"], "quorum": 4 / 2, "signed_in_within_seconds": 300}"#;
    let refusing = format!("{LARGE}\ndeny := true");
    let malformed = MALFORMED.iter().map(|(rule, _)| format!("allow := true\nrequire_approval {rule}"));
    [LARGE.into(), several.into(), refusing].into_iter().chain(malformed).collect()
}

pub(crate) async fn assert_read_by(engines: &[impl Authorizer]) {
    let [large, several, refusing, malformed @ ..] = engines else { panic!("too few engines") };
    for operation in ["SendMessage", "SendStreamingMessage", "CallTool", "CallModel"] {
        assert_eq!(large.decide(&pay(operation, 1000)).await.demands(), []);
        let expected = json!([{"approvers": ["group:corp/finance"], "quorum": 2, "title": "Pay secret"}]);
        assert_eq!(json!(large.decide(&pay(operation, 1001)).await.demands()), expected);
    }
    // The second round is answered from the embedded engine's cache.
    for _ in 0..2 {
        let expected = json!([
            {"approvers": ["group:corp/a"], "quorum": 2, "signed_in_within_seconds": 300},
            {"approvers": ["spiffe://example.org/user/*", "user:corp/b"], "quorum": 1, "expires_in_seconds": 60},
        ]);
        assert_eq!(json!(several.decide(&pay("SendMessage", 1)).await.demands()), expected);
        assert_eq!(several.decide(&pay("GetTask", 1)).await.demands(), []);
    }
    let refusal = refusing.decide(&pay("SendMessage", 5000)).await;
    assert_eq!((refusal.outcome(), refusal.demands()), (Outcome::Denied, &[][..]));

    for (engine, (rule, cause)) in malformed.iter().zip(MALFORMED) {
        let verdict = engine.decide(&pay("SendMessage", 1)).await;
        let names_cause = verdict.detail().is_some_and(|it| it.contains(cause) && !it.contains("secret"));
        assert!(verdict.outcome() == Outcome::Failed && names_cause, "{rule}: {verdict:?}");
        assert_eq!(engine.decide(&pay("DecideApproval", 1)).await.outcome(), Outcome::Allow, "{rule}");
    }
}

#[tokio::test]
async fn demands_are_read_where_allowed_work_starts_and_a_malformed_one_fails_the_decision() {
    assert_read_by(&Vec::from_iter(policies().iter().map(|rules| embedded(rules)))).await;
}

#[tokio::test]
async fn a_policy_that_is_large_enough_for_subsets_keeps_the_demand_that_applies() {
    let rule = |n| {
        format!(
            "require_approval contains {{\"approvers\": [\"group:corp/g{n}\"]}} if {{ input.action == \"a{n}\"; input.arguments.amount > {n} }}\n"
        )
    };
    let policy = embedded(&format!("allow := true\n{}", String::from_iter((0..40).map(rule))));
    for n in [0, 7, 39, 7] {
        let ask =
            async |amount| policy.decide(&pay("SendMessage", amount).with_action(format!("a{n}"))).await;
        assert_eq!(ask(n).await.demands(), []);
        assert_eq!(
            json!(ask(n + 1).await.demands()),
            json!([{"approvers": [format!("group:corp/g{n}")], "quorum": 1}])
        );
    }
}

#[tokio::test]
async fn only_whoever_asks_for_demands_gets_a_permit_and_both_records_show_them_without_titles() {
    for mode in [Mode::Strict, Mode::Permissive] {
        let audit = Recorder::default();
        let enforcer = Enforcer::new(Arc::new(embedded(LARGE)), mode, audit.log());
        let input = pay("SendMessage", 5000);
        let refusal = enforcer.check(&input, AuditLevel::Info).await.unwrap_err();
        assert!(refusal.is_denial() && refusal.reason().contains("demands approval"), "{refusal}");
        assert_eq!(
            enforcer.check_with_demands(&input, AuditLevel::Info, true).await.unwrap().demands().len(),
            1
        );
        enforcer.check(&pay("SendMessage", 5), AuditLevel::Info).await.unwrap();

        let shown =
            Vec::from_iter(audit.records().iter().map(|it| json!([it["decision"], it.get("demands")])));
        let demands = json!([{"approvers": ["group:corp/finance"], "quorum": 2}]);
        assert_eq!(shown, [json!(["deny", demands]), json!(["allow", demands]), json!(["allow", null])]);
    }
}

struct Demanding;

#[async_trait]
impl Authorizer for Demanding {
    async fn decide(&self, _: &PolicyInput) -> Verdict {
        Verdict::allow()
            .with_demands(serde_json::from_value(json!([{"approvers": ["group:corp/a"]}])).unwrap())
    }
}

#[tokio::test]
async fn no_authorizer_can_demand_approval_of_a_read_or_turn_a_refusal_into_a_wait() {
    let enforcer = Enforcer::new(Arc::new(Demanding), Mode::Strict, Recorder::default().log());
    enforcer.check(&pay("GetTask", 1), AuditLevel::Info).await.unwrap();
    enforcer.check(&call(), AuditLevel::Info).await.unwrap_err();
    let demands = Demanding.decide(&call()).await.demands().to_vec();
    assert_eq!(Verdict::denied().with_demands(demands), Verdict::denied());
}

#[tokio::test]
async fn a_shadow_policy_differs_if_it_demands_other_approvals() {
    let real: [(Arc<dyn Authorizer>, bool); 2] = [(Arc::new(AllowAll), true), (Arc::new(Demanding), false)];
    for (real, differs) in real {
        let audit = Recorder::default();
        let enforcer = Enforcer::new(real, Mode::Strict, audit.log()).with_shadow(Arc::new(Demanding));
        enforcer.check(&call(), AuditLevel::Info).await.ok();
        eventually("the shadow has answered", async || audit.records().len() == 2).await;
        let details = &audit.records()[1]["details"];
        assert_eq!((&details["differs"], &details["demands"][0]["quorum"]), (&json!(differs), &json!(1)));
    }
}

#[tokio::test]
async fn a_replay_compares_demands_and_says_when_they_need_what_the_log_lacks() {
    let audit = Recorder::default();
    let enforcer = Enforcer::new(Arc::new(Demanding), Mode::Strict, audit.log());
    enforcer.check(&pay("SendMessage", 5000), AuditLevel::Info).await.unwrap_err();
    enforcer.check_with_demands(&pay("SendMessage", 5000), AuditLevel::Info, true).await.unwrap();
    for record in audit.records() {
        let recorded: RecordedDecision = record.to_string().parse().unwrap();
        let replay = async |rules: &str| {
            let judgment = PolicyCheck::new(Arc::new(embedded(rules))).replay(&recorded).await;
            judgment.map(|judgment| judgment.agrees_with(&recorded))
        };
        let same = r#"require_approval contains {"approvers": ["group:corp/a"], "title": "new"}"#;
        assert_eq!(replay(&format!("allow := true\n{same}")).await, Ok(true));
        assert_eq!(replay("allow := true").await, Ok(false));
        assert_eq!(replay(LARGE).await, Err(Unjudged::NotKept(vec!["input.arguments".into()])));
    }
}

#[tokio::test]
async fn a_check_names_the_rule_that_demands_and_has_no_answer_if_only_one_way_to_send_waits() {
    let trial =
        TrialCall::new(agent("a"), agent("b"), "pay").with_data(json!({"amount": 5000, "payee": "x"}));
    let judgment = PolicyCheck::new(Arc::new(embedded(LARGE))).check(&trial).await;
    assert_eq!((judgment.demands().len(), &*outline(judgment.findings())), (1, "Decided 2, Demanded 3"));

    let one_way = LARGE.replace("input.arguments.amount > 1000", r#"input.operation == "SendMessage""#);
    let judgment = PolicyCheck::new(Arc::new(embedded(&one_way))).check(&trial).await;
    assert!(!judgment.is_allowed() && judgment.reason().contains("other approvals"), "{judgment:?}");
}

#[tokio::test]
async fn a_case_is_met_only_by_the_demands_that_it_lists() {
    let check = PolicyCheck::new(Arc::new(embedded(LARGE)));
    let table = |amount: u64, demands: Value| {
        let input = json!({"operation": "SendMessage", "arguments": {"amount": amount, "payee": "x"}});
        json!([{"name": "a", "input": input, "decision": "allow", "demands": demands}]).to_string()
    };
    let finance = json!(["group:corp/finance"]);
    for (amount, demands, is_met) in [
        (5000, json!([{"approvers": finance, "quorum": 2}]), true),
        (5000, json!([{"approvers": finance, "quorum": 2, "title": "Pay x"}]), true),
        (5000, json!([{"approvers": finance, "quorum": 2, "title": "Pay y"}]), false),
        (5000, json!([{"approvers": finance}]), false),
        (5000, json!([]), false),
        (5, json!([{"approvers": finance, "quorum": 2}]), false),
    ] {
        let case = Case::parse_table(&table(amount, demands.clone())).unwrap().remove(0);
        assert_eq!(case.is_met_by(&check.test(&case).await), is_met, "{amount} {demands}");
    }
    let call =
        "caller: spiffe://a/b, callee: spiffe://a/c, action: x, user: {issuer: corp, subject: s, group: [a]}";
    for (table, problem) in [
        (format!("- {{name: a, call: {{{call}}}, decision: deny}}"), "group"),
        ("- {name: a, input: {}, decision: deny, demands: [{approvers: ['group:c/a']}]}".into(), "allowed"),
        ("- {name: a, input: {}, decision: allow, demands: [{approvers: [finance]}]}".into(), "approvers"),
    ] {
        let error = Case::parse_table(&table).unwrap_err().to_string();
        assert!(error.contains(problem), "{table}: {error}");
    }
}
