//! Puts generated policies and inputs to the embedded engine and to OPA, and compares outcomes and reasons.
//!
//! `cargo xtask opa` runs it with more decisions and another seed.

mod grammar;
mod tokens;

use std::{collections::BTreeSet, env, fs, path::PathBuf, process::Command};

use fastrand::Rng;
use serde_json::{Map, Value, json};
use weave_authz::{Outcome, Rego, Verdict};

use self::grammar::Grammar;
use crate::{fixtures::PATIENCE, interop::Server};

const INPUTS_FOR_A_CALL: usize = 16;
const INPUTS_FOR_A_POLICY: usize = 8;
const OPERANDS: [&str; 4] = ["a", "b", "c", "d"];
const DATA: &str = r#"{"table": {"a": [1, "a"], "b": {"a": 2}, "1": true}, "list": ["a", "b", 1]}"#;

/// Makes a reason of `value`, and of whether `negation` holds. The digest covers what is too long for a reason.
const REPORT: &str = r#"
allow if [value]
reason := concat(" ", [crypto.md5(shown), shown])
shown := sprintf("%v", [[[described | described := describe(value)], [true | negation]]])
describe(n) := sprintf("%v, and %v more", [n, n - to_number(sprintf("%v", [n]))]) if is_number(n)
else := [n]
"#;

struct Builtin {
    name: String,
    /// A call with the [`OPERANDS`], as an operator if it is one.
    call: String,
}

struct Comparison {
    server: Server,
    data: PathBuf,
    decisions: usize,
    differences: Vec<String>,
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn generated_policies_decide_on_opa_as_they_do_embedded() {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seed, wanted) = (setting("WEAVE_TEST_SEED", 1), setting("WEAVE_TEST_DECISIONS", 5000));
    let mut random = Rng::with_seed(seed as u64);
    let mut operands = Grammar::read(&["values.txt", "builtins.txt"]);
    let policies = Grammar::read(&["policies.txt"]);
    tokens::add_to(&mut operands, &mut random);

    let builtins = accepted_builtins();
    let missing = Vec::from_iter(builtins.iter().map(|it| &it.name).filter(|name| !operands.has(name)));
    assert!(missing.is_empty(), "builtins.txt has no operands for {missing:?}");

    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data.json");
    fs::write(&data, DATA).unwrap();
    let server = Server::start(dir.path(), [&*data]).await;
    let mut comparison = Comparison { server, data, decisions: 0, differences: Vec::new() };
    let mut without_value = BTreeSet::from_iter(builtins.iter().map(|builtin| &builtin.name));
    let mut outcomes = Vec::new();
    for builtin in builtins.iter().cycle() {
        let (rules, inputs) = builtin.cases(&operands, &mut random);
        let verdicts =
            comparison.compare(&rules, &inputs).await.unwrap_or_else(|| panic!("OPA refuses {rules}"));
        if verdicts.iter().any(|verdict| verdict.outcome() == Outcome::Allow) {
            without_value.remove(&builtin.name);
        }
        // Many of these have an error of type, so that OPA does not load them.
        while outcomes.len() * 2 < comparison.decisions {
            let input = |_| policies.write("input", &mut random).parse().unwrap();
            let inputs = Vec::from_iter((0..INPUTS_FOR_A_POLICY).map(input));
            let verdicts = comparison.compare(&policies.write("policy", &mut random), &inputs).await;
            outcomes.extend(verdicts.iter().flatten().map(Verdict::outcome));
        }
        if comparison.decisions >= wanted.max(2 * INPUTS_FOR_A_CALL * builtins.len()) {
            break;
        }
    }

    let Comparison { decisions, differences, .. } = comparison;
    let shares = [Outcome::Allow, Outcome::Denied, Outcome::Undefined, Outcome::Failed]
        .map(|wanted| (wanted, outcomes.iter().filter(|&&outcome| outcome == wanted).count()));
    println!("seed {seed}: {decisions} decisions, {} builtins, whole policies {shares:?}", builtins.len());
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(without_value.is_empty(), "no operands gave a value to {without_value:?}");
    assert!(shares.iter().all(|(_, count)| count * 20 > outcomes.len()), "an outcome is rare: {shares:?}");
}

/// Those of OPA's builtins that the embedded engine loads.
fn accepted_builtins() -> Vec<Builtin> {
    let output = Command::new(Server::program()).args(["capabilities", "--current"]).output().unwrap();
    let capabilities: Value = serde_json::from_slice(&output.stdout).unwrap();
    let accepted = capabilities["builtins"].as_array().unwrap().iter().filter_map(|builtin| {
        let name = builtin["name"].as_str().unwrap();
        let operands = OPERANDS.get(..builtin["decl"]["args"].as_array().map_or(0, Vec::len))?;
        let plain = format!("{name}({})", operands.join(", "));
        let trial = format!("package test\nf(a, b, c, d) := {plain}");
        Rego::builder().policy_source("test.rego", trial).load().ok()?;
        let call = match (name, builtin["infix"].as_str()) {
            ("internal.member_3", _) => "(a, b in c)".to_owned(),
            ("internal.template_string", _) => r#"$"<{a}> \{ {[a]}""#.to_owned(),
            ("walk", _) => "[pair | walk(a, pair)]".to_owned(),
            ("time.now_ns", _) => "time.now_ns() - time.now_ns()".to_owned(),
            ("rand.intn", _) => "[rand.intn(a, b) <= abs(b), rand.intn(a, b) - rand.intn(a, b)]".to_owned(),
            (_, Some(operator)) => format!("a {operator} b"),
            (_, None) => plain,
        };
        Some(Builtin { name: name.to_owned(), call })
    });
    accepted.collect()
}

impl Builtin {
    /// Each operand is in the input, or is written in the policy, or is missing. Some are of any type.
    fn cases(&self, grammar: &Grammar, random: &mut Rng) -> (String, Vec<Value>) {
        let (mut inputs, mut rows) = (Vec::new(), Vec::new());
        for row in 0..INPUTS_FOR_A_CALL {
            let (mut input, mut written) = (Map::from_iter([("row".to_owned(), json!(row))]), Vec::new());
            for (name, fitting) in OPERANDS.iter().zip(grammar.write(&self.name, random).split(" ;; ")) {
                let operand = match random.u8(..24) {
                    0 => continue,
                    1 | 2 => grammar.write("any", random),
                    _ => fitting.to_owned(),
                };
                match operand.parse().ok().filter(|_| random.bool()) {
                    Some(json) => drop(input.insert((*name).to_owned(), json)),
                    None => written.push(format!("{name:?}: {operand}")),
                }
            }
            inputs.push(input.into());
            rows.push(format!("{{{}}},\n", written.join(", ")));
        }
        // `object.get` hides the operands' types from OPA's checker.
        let operand = |name| format!("{name} := input.{name} if true else := row.{name}\n");
        let (operands, call) = (OPERANDS.map(operand).concat(), &self.call);
        let rows =
            format!("row := object.get({{\"rows\": [\n{}]}}, [\"rows\", input.row], 0)", rows.concat());
        (format!("value := {call}\nnegation if not {call}\n{rows}\n{operands}{REPORT}"), inputs)
    }
}

impl Comparison {
    /// OPA's verdicts, unless it refuses the policy.
    async fn compare(&mut self, rules: &str, inputs: &[Value]) -> Option<Vec<Verdict>> {
        let text = format!("package test\n{rules}\n");
        if !self.server.accepts(&text).await {
            return None;
        }
        let embedded = Rego::builder().policy_source("test.rego", &text).data_files([&self.data]);
        let (embedded, opa) = (embedded.time_limit(PATIENCE).load(), self.server.client("test"));
        let (mut verdicts, mut differences) = (Vec::new(), String::new());
        for input in inputs {
            let theirs = opa.evaluate(input).await;
            if let Ok(ours) = embedded.as_ref().map(|embedded| embedded.evaluate(input))
                && (ours.outcome(), ours.reason()) != (theirs.outcome(), theirs.reason())
            {
                let [ours, theirs] = [&ours, &theirs].map(|it| (it.outcome(), it.reason(), it.detail()));
                differences += &format!("input {input}\n  embedded {ours:?}\n  OPA      {theirs:?}\n");
            }
            verdicts.push(theirs);
        }
        differences.extend(embedded.err().map(|error| format!("refused: {error}\n")));
        self.differences.extend((!differences.is_empty()).then(|| text + &differences));
        self.decisions += inputs.len();
        Some(verdicts)
    }
}
