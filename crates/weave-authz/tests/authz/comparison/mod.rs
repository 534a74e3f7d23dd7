//! Puts generated policies and inputs to the embedded engine and to OPA, and compares outcomes and reasons.
//!
//! `cargo xtask opa` runs it with more decisions and another seed.

mod grammar;
mod tokens;

use std::{collections::BTreeSet, env, fs, path::PathBuf, process::Command};

use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Map, Value, json};
use weave_authz::{Outcome, Rego, Verdict};

use self::grammar::Grammar;
use crate::{fixtures::PATIENCE, interop::Server};

const INPUTS_FOR_A_CALL: usize = 16;
const INPUTS_FOR_A_POLICY: usize = 8;
const EXTRA_ROUNDS: usize = 8;
/// OPA takes its rarest order in one load of eight, so this many all but never miss it.
const LOADS: usize = 100;
const KNOWN_REFUSALS: [&str; 3] = [
    "is used in the comprehension that defines it",
    "`not true` beside `print`",
    "its one value from `walk`",
];
/// Refusals that count only at a line with this text. OPA refuses the same in a plainer form, and loads it here by
/// an oversight of its own.
const KNOWN_AT_A_LINE: [(&str, &str); 2] =
    [("`_` is unsafe", "[_] in {z | "), ("is neither defined", "print(")];
const OPERANDS: [&str; 4] = ["a", "b", "c", "d"];
const DATA: &str = r#"{"table": {"a": [1, "a"], "b": {"a": 2}, "1": true}, "list": ["a", "b", 1]}"#;

/// Makes a reason of `value`, and of whether `negation` holds. The digest covers what is too long for a reason.
///
/// `value` is a function because OPA cannot send a package that holds a number such as `to_number("007")`.
const REPORT: &str = r#"
allow if [value(0)]
reason := concat(" ", [crypto.md5(shown), shown])
shown := sprintf("%v", [[[described | described := describe(value(0))], [true | negation]]])
describe(n) := sprintf("%v as %v, and %v more", [n, [n], n - to_number(sprintf("%v", [n]))]) if is_number(n)
else := [n]
"#;

/// OPA remembers a template by its text alone, whatever its delimiters were. So the text is made to tell them.
const TAGGED: &str =
    r#"tagged(x) := concat("", [crypto.md5(json.marshal([c, d])), x]) if is_string(x) else := x"#;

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
    /// Decisions on which OPA gave the embedded engine's verdict only after it had loaded the policy again.
    by_chance: usize,
    /// Decisions that failed on a line where OPA fails too, but only when it is asked for that line's rule alone.
    overlooked: usize,
    /// Inputs for policies that got one of the [`KNOWN_REFUSALS`]. They do not count as decisions.
    refused: usize,
    /// Decisions of any kind that one engine allows and the other does not.
    opposed: usize,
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
    let mut comparison = Comparison {
        server,
        data,
        decisions: 0,
        differences: Vec::new(),
        by_chance: 0,
        overlooked: 0,
        refused: 0,
        opposed: 0,
    };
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
    // In a short run, a builtin may have had only operands that it does not take.
    for builtin in builtins.iter().cycle().take(EXTRA_ROUNDS * builtins.len()) {
        if without_value.contains(&builtin.name) {
            let (rules, inputs) = builtin.cases(&operands, &mut random);
            let verdicts = comparison.compare(&rules, &inputs).await;
            if verdicts.iter().flatten().any(|verdict| verdict.outcome() == Outcome::Allow) {
                without_value.remove(&builtin.name);
            }
        }
    }

    println!("{} are allowed by only one engine", comparison.opposed);
    let Comparison { decisions, differences, by_chance, overlooked, refused, .. } = comparison;
    let shares = [Outcome::Allow, Outcome::Denied, Outcome::Undefined, Outcome::Failed]
        .map(|wanted| (wanted, outcomes.iter().filter(|&&outcome| outcome == wanted).count()));
    println!("seed {seed}: {decisions} decisions, {} builtins, whole policies {shares:?}", builtins.len());
    println!("{by_chance} depend on how OPA loads the policy");
    println!("{overlooked} have an error that OPA overlooks, {refused} are refused at load");
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    assert!((by_chance + overlooked) * 1000 < decisions, "too many decisions are set apart");
    assert!(refused * 20 < decisions, "too many policies are refused");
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
        // No comparison with a value of the kind that OPA declares may be taken for a slip.
        let samples = [
            ("boolean", "true"),
            ("number", "1"),
            ("string", r#""a""#),
            ("array", "[]"),
            ("set", "set()"),
            ("object", "{}"),
        ];
        let declared = &builtin["decl"]["result"]["type"];
        for (_, sample) in samples.iter().filter(|(kind, _)| declared == kind || declared == "any") {
            let trial = format!("package test\nf(a, b, c, d) if {plain} == {sample}");
            Rego::builder().policy_source("test.rego", trial).load().unwrap();
        }
        let call = match (name, builtin["infix"].as_str()) {
            ("internal.member_3", _) => "(a, b in c)".to_owned(),
            ("internal.template_string", _) => r#"$"<{a}> \{ {[a]}""#.to_owned(),
            ("regex.template_match", _) => "regex.template_match(tagged(a), tagged(b), c, d)".to_owned(),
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
        let tagged = if call.contains("tagged") { TAGGED } else { "" };
        (format!("value(_) := {call}\nnegation if not {call}\n{rows}\n{operands}{REPORT}{tagged}"), inputs)
    }
}

impl Comparison {
    /// OPA's verdicts, unless the policy is refused at load.
    async fn compare(&mut self, rules: &str, inputs: &[Value]) -> Option<Vec<Verdict>> {
        let text = format!("package test\n{rules}\n");
        let is_loaded = self.server.try_to_load(&text).await;
        if is_loaded.is_none() {
            // The crash may have left its store locked.
            self.server = Server::start(self.data.parent().unwrap(), [&*self.data]).await;
        }
        if is_loaded != Some(true) {
            return None;
        }
        let embedded = Rego::builder().policy_source("test.rego", &text).data_files([&self.data]);
        let (opa, copies) = (self.server.client("test"), inputs.to_vec());
        let embedded = tokio::task::spawn_blocking(move || {
            let policy = embedded.time_limit(PATIENCE).load();
            policy.map(|policy| Vec::from_iter(copies.iter().map(|input| policy.evaluate(input))))
        });
        let verdicts = join_all(inputs.iter().map(|input| opa.evaluate(input))).await;
        let (embedded, mut differences) = (embedded.await.unwrap(), String::new());
        let pairs = embedded.iter().flatten().zip(&verdicts);
        for (input, (ours, theirs)) in inputs.iter().zip(pairs).filter(|(_, (a, b))| !agree(a, b)) {
            let allows = |verdict: &Verdict| verdict.outcome() == Outcome::Allow;
            self.opposed += usize::from(allows(ours) != allows(theirs));
            let shown = [ours, theirs].map(|it| format!("{:?}", (it.outcome(), it.reason(), it.detail())));
            let shown = format!("input {input}\n  embedded {}\n  OPA      {}\n", shown[0], shown[1]);
            if met_an_error(ours) && self.ever_agrees(&text, input, ours).await {
                println!("OPA's verdict depends on the load:\n{text}{shown}");
                self.by_chance += 1;
            } else if self.has_the_same_error(&text, input, ours).await {
                println!("OPA overlooks an error:\n{text}{shown}");
                self.overlooked += 1;
            } else {
                differences += &shown;
            }
        }
        match embedded.err().map(|error| error.to_string()) {
            Some(refusal) if is_known(&refusal, &text) => {
                self.refused += inputs.len();
                return None;
            }
            refusal => differences.extend(refusal.map(|refusal| format!("refused: {refusal}\n"))),
        }
        self.differences.extend((!differences.is_empty()).then(|| text + &differences));
        self.decisions += inputs.len();
        Some(verdicts)
    }

    async fn agrees_on(&self, policy: &str, input: &Value, ours: &Verdict) -> bool {
        self.server.accepts(policy).await && agree(ours, &self.server.client("test").evaluate(input).await)
    }

    /// Under a `not`, OPA may miss a rule's second value, and so the conflict.
    async fn has_the_same_error(&self, policy: &str, input: &Value, ours: &Verdict) -> bool {
        let place = ours.detail().and_then(|detail| detail.split_once("test.rego:")?.1.split(':').next());
        let Some(line) = place.and_then(|line| line.parse::<usize>().ok()) else { return false };
        let rule = policy.lines().nth(line - 1).and_then(|text| text.split_whitespace().next());
        ours.outcome() == Outcome::Failed
            && self.server.accepts(policy).await
            && self.server.line_of_error(rule.unwrap_or_default(), input).await == Some(line as u64)
    }

    /// OPA orders a rule's definitions partly by chance as it loads them, and so may or may not meet an error.
    async fn ever_agrees(&self, policy: &str, input: &Value, ours: &Verdict) -> bool {
        for load in 0..LOADS {
            // OPA does not compile the same text again.
            if self.agrees_on(&format!("{policy}# {load}\n"), input, ours).await {
                return true;
            }
        }
        false
    }
}

fn agree(ours: &Verdict, theirs: &Verdict) -> bool {
    (ours.outcome(), ours.reason()) == (theirs.outcome(), theirs.reason())
}

/// Every generated policy gives a reason, unless its rule for one fails.
fn met_an_error(verdict: &Verdict) -> bool {
    verdict.outcome() == Outcome::Failed || verdict.reason().is_none()
}

fn is_known(refusal: &str, policy: &str) -> bool {
    let number =
        refusal.split("test.rego:").nth(1).and_then(|place| place.split(':').next()?.parse::<usize>().ok());
    let line = number.and_then(|number| policy.lines().nth(number.checked_sub(1)?)).unwrap_or_default();
    KNOWN_REFUSALS.iter().any(|known| refusal.contains(known))
        || KNOWN_AT_A_LINE.iter().any(|(known, text)| refusal.contains(known) && line.contains(text))
}
