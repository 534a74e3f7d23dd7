use std::sync::Arc;

use serde_json::{Value, json};
use weave_authz::{
    AgentInfo, AllowAll, AuditLevel, Authorizer, Enforcer, Mode, PolicyCheck, PolicyInput, RecordedDecision,
    Unjudged, Verdict, async_trait,
};

use crate::{
    decisions::{EDGE_CASES, edge_input, embedded},
    findings::outline,
    fixtures::{Recorder, agent, call},
};

async fn recorded(input: &PolicyInput) -> RecordedDecision {
    let audit = Recorder::default();
    Enforcer::new(Arc::new(AllowAll), Mode::Permissive, audit.log())
        .check(input, AuditLevel::Info)
        .await
        .unwrap();
    audit.records()[0].to_string().parse().unwrap()
}

fn check(rules: &str) -> PolicyCheck {
    PolicyCheck::new(Arc::new(embedded(rules)))
}

struct Mirror;

#[async_trait]
impl Authorizer for Mirror {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        Verdict::denied().with_detail(json!(input).to_string())
    }
}

#[tokio::test]
async fn a_record_gives_back_the_input_that_policy_saw_but_for_what_it_calls_unknown() {
    let described = |name| AgentInfo::new(name).with_capabilities(vec!["search".into()]);
    let plain = (call().with_action("search").with_agents(described("a"), described("b")))
        .with_chain(vec![agent("origin")], Some(agent("gateway")))
        .with_standing(vec!["delegate".into()], Some(60));
    let laden = (plain.clone().with_message("hello").with_arguments(Arc::new(json!(1))))
        .with_agents(described("a").with_url("u"), described("b").with_description("d"))
        .with_resource("llm://x".into())
        .with_context(json!({"role": "x"}).as_object().unwrap().clone());
    for (input, unknown) in [(plain, 0), (laden, 8)] {
        let audit = Recorder::default();
        let enforcer = Enforcer::new(Arc::new(Mirror), Mode::Permissive, audit.log());
        let refusal = enforcer.check(&input, AuditLevel::Info).await.unwrap_err();
        let record: RecordedDecision = audit.records()[0].to_string().parse().unwrap();
        let mut both: [Value; 2] = [refusal.detail().unwrap().parse().unwrap(), json!(record.input())];
        assert_eq!(record.unknown().len(), unknown);
        for path in record.unknown() {
            let pointer = path.trim_start_matches("input").replace('.', "/");
            both.iter_mut().for_each(|input| *input.pointer_mut(&pointer).unwrap() = Value::Null);
        }
        assert_eq!(both[0], both[1]);
    }
}

#[tokio::test]
async fn a_call_is_judged_unless_the_evaluation_reaches_what_was_not_kept() {
    let record = recorded(&call().with_action("read").with_arguments(Arc::new(json!({"n": 1})))).await;
    let arguments = Err("input.arguments");
    for (rules, expected) in [
        ("allow if input.action == \"read\"", Ok(true)),
        ("allow := true\nunused := input.arguments.n", Ok(true)),
        ("allow := true\ndeny if { input.action == \"write\"; input.arguments.n > 0 }", Ok(true)),
        ("allow if { input.action == \"write\"; some x in input.arguments; x }", Ok(false)),
        ("allow if { input.action == \"write\"; input.arguments.list[_] == 1 }", Ok(false)),
        ("allow if input.communication.message_length == 0", Ok(true)),
        ("allow if time.parse_rfc3339_ns(input.timestamp) > 0", Ok(true)),
        ("allow := true\ndeny if { input.action == \"read\"; input.arguments.n > 0 }", arguments),
        ("allow if not input.arguments.n", arguments),
        ("allow if input[\"arguments\"] == null", arguments),
        ("allow if { key := \"arguments\"; input[key] == null }", arguments),
        ("allow if object.get(input, \"arguments\", 1) == null", arguments),
        ("import input.arguments as given\nallow if not given.n", arguments),
        ("import input as all\nallow if not all.arguments.n", arguments),
        ("allow if not big(input)\nbig(all) if all.arguments.n > 0", arguments),
        ("allow if count([1 | input.arguments.n]) == 0", arguments),
        ("allow if ok with input.action as input.arguments\nok if input.action == null", arguments),
        ("allow if time.now_ns() > 0", Err("time.now_ns")),
    ] {
        let found = check(rules).replay(&record).await.map(|judgment| judgment.is_allowed());
        assert_eq!(found, expected.map_err(|path| Unjudged::NotKept(vec![path.to_owned()])), "{rules}");
    }
}

#[tokio::test]
async fn whatever_is_judged_without_the_payload_is_judged_as_with_it() {
    let record = recorded(&edge_input()).await;
    let mut judged = 0;
    for &(rules, outcome, _) in EDGE_CASES {
        if let Ok(judgment) = check(rules).replay(&record).await {
            assert_eq!(judgment.outcome(), outcome, "{rules}");
            judged += 1;
        }
    }
    assert!(judged > EDGE_CASES.len() / 2 && judged < EDGE_CASES.len(), "{judged}");
}

#[tokio::test]
async fn a_reason_that_needs_the_payload_is_left_out() {
    let record = recorded(&call().with_arguments(Arc::new(json!("x")))).await;
    let policy = check("allow := false\nreason := \"no arguments\" if input.arguments == null");
    assert_eq!(policy.replay(&record).await.unwrap().reason(), "denied by policy");
}

#[tokio::test]
async fn an_authorizer_that_cannot_say_what_it_reads_judges_only_whole_records() {
    let check = PolicyCheck::new(Arc::new(Mirror));
    assert!(check.replay(&recorded(&call()).await).await.is_ok());
    assert!(matches!(
        check.replay(&recorded(&call().with_message("x")).await).await,
        Err(Unjudged::NotKept(_))
    ));
}

#[tokio::test]
async fn refusals_by_the_guard_and_handoffs_are_not_put_to_the_policy() {
    let audit = Recorder::default();
    Enforcer::new(Arc::new(AllowAll), Mode::Strict, audit.log())
        .refuse(&call(), AuditLevel::Info, "no")
        .await;
    let by_guard = audit.records()[0].to_string().parse().unwrap();
    for record in [by_guard, recorded(&call().with_resource("llm://x".into())).await] {
        assert_eq!(check("allow := true").replay(&record).await.unwrap_err(), Unjudged::NotPolicy);
    }
}

#[tokio::test]
async fn an_explanation_marks_the_conditions_that_read_what_was_not_kept() {
    let record = recorded(&call().with_action("read").with_arguments(Arc::new(json!({"n": 1})))).await;
    for (rules, expected) in [
        ("allow := true\ndeny if {\ninput.action == \"read\"\ninput.arguments.n\n}", "Unknown 5, Held 2"),
        ("allow := true\ndeny if input.arguments.n\ndeny if input.action == \"read\"", "Decided 4"),
        ("default allow := false\nallow if small\nsmall if input.arguments.n < 1", "Unknown 3 (Unknown 4)"),
    ] {
        let findings = check(rules).explain(&record).await;
        assert_eq!(outline(&findings), expected, "{rules}");
        assert!(findings.iter().flat_map(|finding| finding.inputs()).all(|(path, _)| path == "input.action"));
    }
}

struct Saying(Verdict);

#[async_trait]
impl Authorizer for Saying {
    async fn decide(&self, _: &PolicyInput) -> Verdict {
        self.0.clone()
    }
}

#[tokio::test]
async fn a_call_that_policy_did_not_decide_is_no_change_under_the_same_policy() {
    for (verdict, mode, rules) in [
        (Verdict::unavailable("away"), Mode::Strict, "allow := true"),
        (Verdict::unavailable("away"), Mode::Permissive, "allow := false"),
        (Verdict::failed("slow"), Mode::Strict, "allow := true"),
    ] {
        let audit = Recorder::default();
        Enforcer::new(Arc::new(Saying(verdict)), mode, audit.log())
            .check(&call(), AuditLevel::Info)
            .await
            .ok();
        let record: RecordedDecision = audit.records()[0].to_string().parse().unwrap();
        assert_eq!(check(rules).replay(&record).await.unwrap_err(), Unjudged::NotPolicy);
    }
}
