//! A large policy tries only the definitions that may hold for a caller, and decides as the whole does.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json, value::to_raw_value};
use weave_authz::{Arguments, Authorizer, Direction, Outcome, PolicyInput, Rego};

use crate::fixtures::{PATIENCE, agent};

const HELPERS: &str = r#"package large
grants := {"0": ["a0"], "1": ["a1", "a2"], "2": []}
is_first if endswith(input.caller_spiffe_id, "/c0")
is_small if input.arguments.n < 2
"#;

fn statement(random: &mut Rng, variable: usize) -> String {
    let (n, x) = (random.u8(..3), format!("x{variable}"));
    match random.u8(..20) {
        0..5 => format!(r#"input.caller_spiffe_id == "spiffe://example.org/agent/c{}""#, random.u8(..6)),
        5 | 6 => format!(r#"input.action == "a{n}""#),
        7 => format!(r#"not endswith(input.caller_spiffe_id, "{n}")"#),
        8 => format!(r#"some {x} in grants["{n}"]; {x} == input.action"#),
        9 => "is_first".into(),
        10 => "not is_small".into(),
        11 => format!("input.arguments.n == {n}"),
        // It fails on a text, and on 0.
        12 => format!("6 / input.arguments.n > {n}"),
        13 => format!(r#"{x} := input.arguments.key; "a1" in grants[{x}]"#),
        14 => format!("count([1 | grants[{x}][_]]) == 0; {x} = input.arguments.key"),
        15 => format!("{x} := input.action; {x} == input.arguments.key"),
        16 => format!(r#"input.action in {{"a{n}", "other"}}"#),
        17 => format!(r#"every {x} in grants["{n}"] {{ {x} != input.action }}"#),
        // It fails for one action, whatever the message.
        18 if n == 0 => r#"1 / count(trim(input.action, "a2")) > 0"#.into(),
        _ => format!(r#"input.source_agent.name != "c{n}""#),
    }
}

fn policy(random: &mut Rng) -> String {
    let definition = |number: usize| {
        let statements = Vec::from_iter((0..random.usize(2..6)).map(|index| statement(random, index)));
        let head =
            if number.is_multiple_of(4) { format!("deny contains \"d{number}\"") } else { "allow".into() };
        format!("{head} if {{ {} }}\n", statements.join("; "))
    };
    // With these, under half of the definitions can hold for any call.
    let for_others = (0..30).map(|n| format!("allow if input.action == \"unused-{n}\"\n"));
    HELPERS.to_owned() + &String::from_iter((0..28).map(definition).chain(for_others))
}

fn call(caller: &str, action: &str, arguments: Value) -> PolicyInput {
    let input = PolicyInput::new(Direction::Inbound, agent(caller), agent("worker"), "SendMessage");
    input.with_action(action).with_arguments(Arguments::from_json(to_raw_value(&arguments).unwrap().into()))
}

fn load(text: &str, time_limit: Duration) -> Rego {
    Rego::builder().policy_source("large.rego", text).time_limit(time_limit).load().unwrap()
}

#[tokio::test]
async fn a_decision_is_that_of_the_whole_policy() {
    let (mut random, mut outcomes) = (Rng::with_seed(16), Vec::new());
    for _ in 0..std::env::var("WEAVE_TEST_POLICIES").map_or(12, |count| count.parse().unwrap()) {
        let text = policy(&mut random);
        let rego = load(&text, PATIENCE);
        for _ in 0..40 {
            let n = random.choice([json!(0), json!(1), json!(2), json!(2.5), json!("two")]);
            let arguments = json!({"n": n, "key": random.choice(["0", "1", "2", "a1"])});
            let input = call(&format!("c{}", random.u8(..4)), &format!("a{}", random.u8(..3)), arguments);
            let (decided, whole) = (rego.decide(&input).await, rego.evaluate(&json!(input)));
            let case = format!("{text}{}", json!(input));
            assert_eq!((decided.outcome(), decided.reason()), (whole.outcome(), whole.reason()), "{case}");
            outcomes.push(decided.outcome());
        }
    }
    assert!([Outcome::Allow, Outcome::Denied, Outcome::Failed].iter().all(|met| outcomes.contains(met)));
}

/// `allow` has a definition for each, which reads the message.
fn for_twenty_callers(more: &str) -> String {
    let other = |n| {
        format!("allow if {{ not -1 in input.arguments; endswith(input.caller_spiffe_id, \"/c{n}\") }}\n")
    };
    format!("package large\n{}{more}", String::from_iter((0..20).map(other)))
}

#[tokio::test]
async fn a_rule_that_is_asked_under_another_input_keeps_all_its_definitions() {
    let text = for_twenty_callers(
        r#"deny if allow with input.caller_spiffe_id as "spiffe://example.org/agent/c7" with input.arguments as [1]"#,
    );
    let verdict = load(&text, PATIENCE).decide(&call("c3", "read", json!([1]))).await;
    assert_eq!(verdict.outcome(), Outcome::Denied);
}

#[tokio::test]
async fn the_members_of_the_arguments_that_a_policy_reads_are_all_there() {
    let arguments = json!({"a": {"b": -1}, "c\"": [0.5, "x\n"], "rows": [1, 2]});
    for body in [
        r#"input.arguments.a.b == -1; input.arguments["c\""] == [0.5, "x\n"]; not input.arguments.d"#,
        "input.arguments.a.b == -1; count(input.arguments) == 3",
        "input.arguments.a.b == -1; input.arguments[_][1] == 2",
        r#"input.arguments.a.b == -1; object.get(input, ["arguments", "rows", 0], 0) == 1"#,
        "input.arguments.a.b == -1; x := input; x.arguments.rows[0] == 1",
        "input.arguments.a.b == -1; input[_].rows[0] == 1",
        "input.arguments.a.b == -1; sent.rows[0] == 1",
        "input.arguments.a.b == -1; count(sent) == 3",
    ] {
        let rego =
            load(&format!("package large\nimport input.arguments as sent\nallow if {{ {body} }}"), PATIENCE);
        assert_eq!(rego.decide(&call("c", "a", arguments.clone())).await.outcome(), Outcome::Allow, "{body}");
    }
}
