//! Rego that means something else, or nothing, to regorus alone. The interop tests put the same rows to OPA.

use std::sync::Arc;

use serde_json::{Value, json};
use weave_authz::{
    Authorizer,
    Outcome::{self, Allow, Denied, Failed, Undefined},
    PolicyInput, Rego,
};

use crate::fixtures::{PATIENCE, call};

/// Rules, the call's arguments, and OPA's outcome. `x` is `input.arguments.x`.
const POLICIES: &[(&str, &str, Outcome)] = &[
    // An operand that is missing stops a negated condition too, except on a side of `==`.
    ("allow if not input.arguments.amount > 100", "{}", Undefined),
    ("allow if not input.arguments.amount > 100", r#"{"amount": 5}"#, Allow),
    ("allow if not f(x)\nf(y) if y == 1", "{}", Undefined),
    ("allow if not banned[x]\nbanned := {1}", "{}", Undefined),
    ("allow if not x in [1]", "{}", Undefined),
    ("allow if not [x] == [1]", "{}", Undefined),
    ("allow if not lower(x) == \"a\"", "{}", Undefined),
    ("allow if not x == 1", "{}", Allow),
    ("allow if not x.y", "{}", Allow),
    ("allow if not lower(x[_]) == \"a\"", r#"{"x": ["A", "b"]}"#, Allow),
    ("import future.keywords.not\nallow if not x > 100", "{}", Allow),
    ("import future.keywords.not\nallow if not { some y in x; y > 1 }", r#"{"x": [1, 2]}"#, Undefined),
    ("allow := x in [1]", "{}", Undefined),
    // OPA loads these, though they look like a slip or like recursion.
    ("cfg := {\"a\": 1}\nallow if every y in x { y; v := cfg; not v.a == 2; v.b }", r#"{"x": []}"#, Allow),
    ("e[z] := 1 if z := x\ne.a := e[2E+0]\nallow if e.a == 1", r#"{"x": 2}"#, Allow),
    ("e[z] := 1 if z := x\ne.a := e[-1.5]\nallow if e.a == 1", r#"{"x": -1.5}"#, Allow),
    ("e[z] := 1 if z := x\ne.a := e[-1.5]\nallow if e.a == 1", r#"{"x": 2}"#, Undefined),
    // Patterns.
    ("allow := true\ndeny if glob.match(\"**.pem\", [\"/\"], x)", r#"{"x": "keys/a.pem"}"#, Denied),
    ("allow if glob.match(\"read:*\", [\":\"], x)", r#"{"x": "read:a:write"}"#, Undefined),
    ("allow := true\ndeny if regex.match(`\\b[0-9]{16}\\b`, x)", r#"{"x": "卡号4111111111111111"}"#, Denied),
    ("allow if regex.match(`^\\w{1,64}$`, x)", r#"{"x": "ada"}"#, Allow),
    ("allow if regex.match(`^\\d+$`, x)", r#"{"x": "٣"}"#, Undefined),
    ("allow := true\ndeny if net.cidr_contains(\"10.0.0.0/8\", x)", r#"{"x": "::ffff:10.0.0.1"}"#, Denied),
    ("allow := true\ndeny if net.cidr_contains(\"10.0.0.0/8\", x)", r#"{"x": "010.0.0.1"}"#, Failed),
    // Unification.
    ("allow if { {\"mode\": m} := input.arguments }", r#"{"mode": "read", "force": true}"#, Undefined),
    ("allow if { {\"mode\": m} := input.arguments }", r#"{"mode": "read"}"#, Allow),
    ("allow if f(x)\nf({\"a\": _})", r#"{"x": {"a": 1, "b": 2}}"#, Undefined),
    ("allow if { some {\"a\": a} in x }", r#"{"x": [{"a": 1, "b": 2}]}"#, Undefined),
    ("allow if { [a, 2] = [x, b]; a < b }", r#"{"x": 1}"#, Allow),
    ("allow if { [a, a] = x }", r#"{"x": [1, 2]}"#, Undefined),
    // Iteration, and the order of evaluation.
    ("allow := true\ndeny if { some y in x; y }", r#"{"x": 0}"#, Allow),
    ("allow if { every y in x { y } }", r#"{"x": "text"}"#, Undefined),
    ("allow := true\ndeny if { y := input.missing; startswith(x, \"a\"); y }", r#"{"x": 1}"#, Allow),
    ("allow if x\nallow if { some y in [1]; lower(x) == \"a\" }", r#"{"x": true}"#, Allow),
    ("allow if is_number(x)\nallow if lower(x) == \"a\"", r#"{"x": 1}"#, Allow),
    ("allow if { lower(x) == \"a\"; input.action == \"other\" }", r#"{"x": 1}"#, Undefined),
    ("allow if f(x)\nf(ys) if { some y in ys; startswith(y, \"a\") }", r#"{"x": ["a", 1]}"#, Allow),
    ("allow := true\ndeny contains y.why if some y in x", r#"{"x": [{"why": "no"}, {}]}"#, Denied),
    ("allow := x if true\nelse := true", "{}", Allow),
    ("allow if f(x) == 2\nf(y) := y.a if true\nelse := 2", r#"{"x": {}}"#, Allow),
    (
        "allow if { some y in [0]; [_] = [y]; some z in x; z == 2 }\nallow if lower(input.missing)",
        r#"{"x": [1]}"#,
        Undefined,
    ),
    (
        "allow := true\ndeny if { x[_] * r[_]; input.missing[_] }\nr := [v | v := x[0]]",
        r#"{"x": ["a"]}"#,
        Failed,
    ),
    ("allow if not input.missing == r\nr := lower(x)", r#"{"x": 1}"#, Allow),
    ("allow if not input.missing == x[r]\nr := lower(x)", r#"{"x": 1}"#, Failed),
    ("allow if not x == [y | y := lower(x)]", r#"{"x": 1}"#, Allow),
    ("r := lower(x)\nallow if x == {input.missing[x], r}", r#"{"x": 1}"#, Failed),
    ("allow if count([y | some y in {x, 1}]) == 2", r#"{"x": 1}"#, Allow),
    ("import future.keywords.not\nallow if not { some y in x; lower(y) }", r#"{"x": ["a", 1]}"#, Failed),
    ("allow if not x.a with input.a as x[x] with input.b as lower(x)", r#"{"x": 1}"#, Failed),
    ("import future.keywords.not\nallow if not count(x) == \"1\"", r#"{"x": [1]}"#, Allow),
    // The rule index, and early exit.
    ("allow if f(x)\nf(y) if lower(y)\nf(1)", r#"{"x": 1}"#, Failed),
    ("allow := true\ndeny contains 1 if glob.match(\"a:*\", [\":\"], x)", r#"{"x": 1}"#, Allow),
    ("allow if { lower(x.a); x.b in {1, 2} }", r#"{"x": {"a": 1, "b": 3}}"#, Undefined),
    ("allow if { lower(x); x in {2, 3} }", r#"{"x": 1}"#, Undefined),
    ("allow if { lower(x.a); x.b == 1 }", r#"{"x": {"a": 1, "b": [1]}}"#, Failed),
    ("allow if f(x)\nf(y) if { lower(y); y == \"a\" }", r#"{"x": 1}"#, Undefined),
    ("allow if { some y in x; lower(y) } else := false if input.missing", r#"{"x": ["a", 1]}"#, Allow),
    ("allow if { some y in x; lower(y) } else := false", r#"{"x": ["a", 1]}"#, Failed),
    // Only the keys that are asked for are worked out.
    ("allow if r.a\nr[k] := lower(v) if some k, v in x", r#"{"x": {"a": "A", "b": 1}}"#, Allow),
    ("allow if r[\"a\"]\nr contains y if { some y in x; lower(y) }", r#"{"x": ["a", 1]}"#, Allow),
    ("allow if \"a\" in r\nr contains y if { some y in x; lower(y) }", r#"{"x": ["a", 1]}"#, Failed),
    ("allow if r[x]\nr.a := true\nr.b := count(input.arguments.n)", r#"{"x": "a", "n": 1}"#, Allow),
    ("allow if r[_]\nr.a := true\nr.b := lower(x)", r#"{"x": 1}"#, Allow),
    ("allow if r.b\nr[k] := 1 if some k in x\nr.a := true\nr.b := r.a", "{}", Allow),
    ("allow if not r[x]\nr[k] := 1 if k := [y | y := lower(x)]", r#"{"x": 1}"#, Allow),
    ("allow if { lower(x); r[2] }\nr.a := input.missing", r#"{"x": 1}"#, Undefined),
    ("allow := true\ndeny contains 1 if { some y in x; lower(y) }", r#"{"x": ["a", 1]}"#, Failed),
    // A number keeps its spelling, and equals every other spelling of its value.
    ("allow := true\ndeny if $\"{to_number(x)}\" == \"1.50\"", r#"{"x": "1.50"}"#, Denied),
    ("allow := true\ndeny if to_number(x) in {700}", r#"{"x": "7E+2"}"#, Denied),
    ("allow := true\ndeny if json.unmarshal(x) == {\"a\": [1.5]}", r#"{"x": "{\"a\": [1.50]}"}"#, Denied),
    ("allow := true\ndeny if x == 1000000000000000000000", r#"{"x": 1e21}"#, Denied),
    ("allow := true\ndeny if x in [10]", r#"{"x": 10.0}"#, Denied),
    ("allow if json.marshal(to_number(x))", r#"{"x": "007"}"#, Failed),
    ("allow if $\"{r}\" == \"1.50\"\nr := 1.50 if x\nr := 1.5 if x", r#"{"x": 1}"#, Allow),
    ("allow if $\"{r}\" == \"{1.50}\"\nr contains y if some y in [1.50, x]", r#"{"x": 1.5}"#, Allow),
    ("allow if r[x] == 2\nr[y] := y + 0.5 if some y in [1.50, x]", r#"{"x": 1.5}"#, Allow),
    ("allow if {y: i | some i, y in [1.50, x]}", r#"{"x": 1.5}"#, Failed),
    ("allow if f(x)\nf(1.50)", r#"{"x": 1.5}"#, Allow),
    ("allow := true\ndeny if x == 1", r#"{"x": 10.0}"#, Allow),
    ("allow := true\ndeny if x in {1, 2}", r#"{"x": 10.0}"#, Allow),
    // What OPA's compiler makes of a policy.
    ("allow := true\ndeny contains x if not true", r#"{"x": "no"}"#, Denied),
    ("allow := true\ndeny contains \"no\" if not true", "{}", Allow),
    ("allow if [x | not true] == [1]", r#"{"x": 1}"#, Allow),
    ("r := 0\nallow if [y | y := x[$\"{input.arguments.x[r]}\"]]", r#"{"x": {"a": 1, "b": 2}}"#, Failed),
    // Operands on which OPA crashes.
    ("allow if strings.reverse(hex.decode(x))", r#"{"x": "c3"}"#, Failed),
    ("allow if not glob.match(x, [], \"a\")", r#"{"x": "?{}"}"#, Failed),
    ("allow if net.cidr_merge(x)", r#"{"x": ["172.16.0.1", "::ffff:a00:1/95"]}"#, Failed),
    // A clause holds only once all its conditions have, whatever order regorus would give them.
    (
        "allow if { some _ in {p, q} with p as 2; x == 5; not data.t[x == x] } else := false if x * x == 7\np := false\nq.a := p",
        r#"{"x": 0}"#,
        Undefined,
    ),
    // A definition has its turn by the clauses that fit the input, and a skipped `else` does not count.
    (
        "allow if { [u, input.arguments.x] = [input.arguments.x, _] }\n\
         allow := true if { _ = [abs(input.arguments.x), abs(input.arguments.y)][_] } else := false if abs(input.z)",
        r#"{"x": 1, "y": "a"}"#,
        Allow,
    ),
    // A comprehension is not worked out to be compared with one of another kind.
    ("import future.keywords.not\nallow if not [1 | true] = {1: count(x) | true}", r#"{"x": 1}"#, Allow),
    // OPA checks no types of an equality in an `every`.
    ("allow if every v in x { v; not 0 == \"a\"; not 0 = lower(v) }", r#"{"x": ["a"]}"#, Allow),
    // Two decimals that share their nearest `f64` stay apart.
    ("allow if 0.1 * x - 900719925474099.2 > 0.09", r#"{"x": 9007199254740993}"#, Allow),
    // Rules with references for names, and replacements.
    ("allow if t.b == 5\nt[k] := 5 if k := x\nt.b := t[1]", r#"{"x": 1}"#, Allow),
    ("allow if r.a.n == 1\nr[k].n := v if some k, v in x", r#"{"x": {"a": 1}}"#, Allow),
    ("allow if r\nr[k] := v if { some v in x; k := \"k\" }", r#"{"x": [1, 2]}"#, Failed),
    ("allow if r with r as true\nr if input.missing", "{}", Allow),
    ("allow if time.now_ns() == 5 with time.now_ns as 5", "{}", Allow),
    ("allow if count(x) == 7 with count as f\nf(_) := 7", r#"{"x": []}"#, Allow),
    ("allow if { some y in x with input.arguments.x as [2]; x == [1]; y == 2 }", r#"{"x": [1]}"#, Allow),
    (
        "allow if x.if.default.in == r.else.not\nr.else.not := 1",
        r#"{"x": {"if": {"default": {"in": 1}}}}"#,
        Allow,
    ),
    ("allow := true\ndeny if { walk(x, [_, \"secret\"]) }", r#"{"x": [{"a": ["secret"]}]}"#, Denied),
];

const TOKEN: &str = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZGEifQ.vXyzHCAvM1ZB-AvuuQcmRp-D1HUoF3R14DcFdrOAMuQ";

/// Conditions that hold on OPA.
const TRUTHS: &[&str] = &[
    "not 0.29 * 100 < 29",
    "0.1 + 0.2 == 0.3",
    "1 / 3 == 0.33333333333333333334",
    "1 / 3 > 0.3333333333333333",
    "18446744073709551615 + 2 == 18446744073709551616",
    "[round(2.5), round(-2.5), -7 % 3] == [3, -3, -1]",
    "sum([0.1, 0.2, 0.3]) == 0.6",
    "to_number(\"1e3\") == 1000",
    r#"json.marshal([7E+2, 1.50, 1234567 + 0.5, 0 / -1, units.parse("1.5")]) == "[7E+2,1.50,1.2345675e+06,-0,1.5000000000]""#,
    r#"[$"{{true, 1.0, 2.5} & {1, -1}}", $"{{1, -1} & {true, 1.0, 2.5}}"] == ["{1}", "{1}"]"#,
    "[count({1.50, 1.5}), count({1.50} | {1.5}), count({1.50} & {1.5}), count({1.50} - {1.5})] == [1, 1, 1, 0]",
    "[{1.50: 1}[1.5], object.get({[2e0]: {1.50: 2}}, [[2], 1.5], 0)] == [1, 2]",
    "object.union({1.50: {2e0: 1}}, {1.5: {2: 3}}) == {1.5: {2: 3}}",
    "[object.remove({1.50: 1}, [1.5]), object.filter({1.50: 1}, {1.5})] == [{}, {1.5: 1}]",
    "graph.reachable({1.50: [2e0], 2: []}, [1.5]) == {1.5, 2}",
    "sort([set(), {}, [], \"a\", 1 / 3, 0, true, null]) == [null, true, 0, 1 / 3, \"a\", [], {}, set()]",
    "[y | some y in ({1, 2 / 3} | {0})] == [0, 2 / 3, 1]",
    "[y | some y in {1, 2 / 3, 0}] == [0, 1, 2 / 3]",
    r#"sprintf("%v %s %d %5.2f %q", [[1, "é", {2}], 1, "a", 2.675, "\n"]) == `[1, "é", {2}] %!s(int=1) %!d(string=a)  2.67 "\n"`"#,
    r#"sprintf("%v %*d %.*f %#g", [1234567.5, 3, 1, 1, 0.25, 0.5]) == "1.2345675e+06   1 0.2 0.500000""#,
    r#"sprintf("%x %b %#U %#q % #x", [1.5, 0.5, 233, "a", "ab"]) == "0x1.8p+00 4503599627370496p-53 U+00E9 'é' `a` 0x61 0x62""#,
    r#"[to_number("1_000"), json.marshal(json.unmarshal("1e9991"))] == [1000, "1e9991"]"#,
    r#"count(net.cidr_merge(["::ffff:10.0.0.8/104", "10.4.0.1/16"])) == 2"#,
    r#"sprintf("%v", [0.00100040435791015625]) == "0.0010004043579101562""#,
    r#"[indexof("héllo", "l"), count("héllo"), substring("héllo", 1, 2)] == [2, 5, "él"]"#,
    r#"[upper("ß"), lower("İΣ")] == ["ß", "iσ"]"#,
    r#"split("aé", "") == ["a", "é"]"#,
    r#"strings.replace_n({"a": "b", "b": "c"}, "ab") == "bc""#,
    r#"json.marshal({"b": "<", "a": {1}}) == `{"a":[1],"b":"\u003c"}`"#,
    r#"regex.match(`^a{,2}\Q.\E[[:alpha:]&&]$`, "a{,2}.&")"#,
    r#"regex.match(`^\pL{1,200}$`, "é")"#,
    r#"not regex.is_valid(`a{1001}`)"#,
    r#"regex.replace("ab", `(?P<n>a)`, "${n}$1x$$") == "a$b""#,
    r#"glob.match("/a/**/b", ["/"], "/a/b")"#,
    r#"glob.match("*.{pem,key}", [], "a.key")"#,
    r#"net.cidr_intersects("10.0.0.0/8", "10.1.0.0/16")"#,
    r#"net.cidr_merge(["10.0.0.0/25", "10.0.0.128/25"]) == {"10.0.0.0/24"}"#,
    r#"time.add_date(time.parse_rfc3339_ns("2023-01-31T00:00:00Z"), 0, 1, 0) == time.parse_ns("2006-01-02", "2023-03-03")"#,
    r#"time.add_date(json.unmarshal(`[1706659200000000000, "America/New_York"]`), 2, 9223372036854775807, -1) == 1767042432000000000"#,
    "time.add_date(0, 0, 0, 9223372036854775807) == -86400000000000",
    r#"time.format([1500000000, "Asia/Tokyo", "3:04:05.999PM MST"]) == "9:00:01.5AM JST""#,
    r#"time.parse_duration_ns("1d1.5h") == 91800000000000"#,
    r#"units.parse_bytes("1.5KiB") == 1536"#,
    r#"[base64.encode("é?"), base64url.decode("w6k_"), hex.encode(base64.decode("/w=="))] == ["w6k/", "é?", "ff"]"#,
    r#"urlquery.decode_object("a=1&a=%C3%A9+") == {"a": ["1", "é "]}"#,
    r#"crypto.md5("") == "d41d8cd98f00b204e9800998ecf8427e""#,
    r#"crypto.hmac.sha1("", "") == "fbdb1d1b18aa6c08324b7d64b71fb76370690e1d""#,
    r#"io.jwt.decode(token)[1].sub == "ada""#,
    r#"io.jwt.verify_hs256(token, "key")"#,
    r#"io.jwt.decode_verify(token, {"secret": "key", "iss": "us"}) == [false, {}, {}]"#,
    r#"graph.reachable({"a": ["b"], "b": ["a"], "c": []}, ["a"]) == {"a", "b"}"#,
    r#"semver.compare("1.10.0", "1.9.0-rc.1") == 1"#,
    r#"$"{input.action} \{ {[1, "a"]} {input.missing}" == `SendMessage { [1, "a"] <undefined>`"#,
];

/// Rules, the value of `input.x`, and OPA's outcome where that rests on a fault of OPA's. The embedded engine fails.
pub(crate) const FAULTS_OF_OPA: &[(&str, &str, Outcome)] = &[
    // It compares the text of two numbers without the zeros at their ends, also those before the point.
    ("allow if input.x <= 100.0", "1000000.0", Allow),
    ("allow if input.x > 1", "10.0", Undefined),
    ("allow if input.x != 1", "10.0", Undefined),
    ("allow if not input.x in [1]", "10.0", Undefined),
    // Once a negated condition holds, it takes every `not` that it still meets inside for false.
    ("allow := true\ndeny if not r\nr := 1 if input.x\nr := 2 if { input.x; not input.y }", "1", Allow),
];

/// OPA 1.17 goes through a package by name, so it first needs `unlisted` under the `not`, and keeps a wrong value.
pub(crate) const NEEDED_UNDER_NOT: &str =
    "r := input.x\nr := input.x if unlisted\nunlisted if not input.listed\nahead if not r\nallow if unlisted";

/// Rules that OPA does not compile, and what the embedded engine says of their second line.
pub(crate) const SLIPS: &[(&str, &str)] = &[
    ("cfg := {\"blocked\": [\"a\"]}\ndeny if input.x in cfg.blokced", "`blokced`"),
    ("cfg := {\"a\": {\"b\": input.b}}\ndeny if { c := cfg.a; not c.d }", "`d`"),
    ("cfg := {\"a\": 1}\ndeny if [1 | cfg.a.b]", "`b`"),
    ("allow := true\ndeny if count(input.tags) == \"2\"", "a number can never equal a string"),
    ("limit := \"2\"\ndeny if { n := count(input.tags); n == limit }", "a number can never equal a string"),
    ("f(x) := lower(x)\ndeny if not f(input.x) == true", "a string can never equal a boolean"),
    ("allow := true\ndeny if re_match(\"a\", input.x)", "`re_match`"),
    ("key := input.key\ndeny if input.banned[$\"{key}\"]", "`key` is unsafe"),
];

/// It allows an empty input, in the syntax of v0.
pub(crate) const DEPRECATED: &str = r#"package test
allow {
    re_match("^a", "ab"); not re_match("^b", "ab")
    any([1, true]); not any({1}); all(set()); not all([true, 1])
    set_diff({1, 2}, {2}) == {1}
    net.cidr_overlap("10.0.0.0/8", "10.0.0.1"); not net.cidr_overlap("10.0.0.0/8", "11.0.0.1")
}"#;

/// Each row's rules and input, and OPA's outcome.
pub(crate) fn rows() -> Vec<(String, PolicyInput, Outcome)> {
    let policies = POLICIES.iter().map(|&(rules, arguments, outcome)| {
        let arguments: Value = arguments.parse().unwrap();
        (format!("import input.arguments.x\n{rules}"), call().with_arguments(Arc::new(arguments)), outcome)
    });
    let truths = TRUTHS.iter().map(|truth| (format!("token := {TOKEN:?}\nallow if {truth}"), call(), Allow));
    policies.chain(truths).collect()
}

#[tokio::test]
async fn the_embedded_engine_gives_opas_verdict() {
    let mut differences = Vec::new();
    for (rules, input, outcome) in rows() {
        let policy = Rego::builder().policy_source("test.rego", format!("package test\n{rules}\n"));
        match policy.time_limit(PATIENCE).load() {
            Ok(policy) => {
                let verdict = policy.decide(&input).await;
                if verdict.outcome() != outcome {
                    differences.push(format!("{rules}\n  is {:?}, not {outcome:?}", verdict.outcome()));
                }
            }
            Err(error) => differences.push(format!("{rules}\n  is refused: {error}")),
        }
    }
    assert!(differences.is_empty(), "{} of {}:\n{}", differences.len(), rows().len(), differences.join("\n"));
}

#[test]
fn a_decision_fails_where_opas_rests_on_a_fault() {
    for (rules, x, _) in FAULTS_OF_OPA {
        let policy = Rego::builder().policy_source("test.rego", format!("package test\n{rules}"));
        let input = json!({"x": x.parse::<Value>().unwrap()});
        assert_eq!(policy.time_limit(PATIENCE).load().unwrap().evaluate(&input).outcome(), Failed, "{rules}");
    }
}

#[test]
fn a_rule_has_the_same_value_wherever_it_is_first_needed() {
    for reader in ["", "deny if ahead"] {
        let rules = format!("package test\n{NEEDED_UNDER_NOT}\n{reader}");
        let policy = Rego::builder().policy_source("test.rego", rules).time_limit(PATIENCE).load().unwrap();
        assert_eq!(policy.evaluate(&json!({"x": true})).outcome(), Allow);
        assert_eq!(policy.evaluate(&json!({"x": true, "listed": true})).outcome(), Undefined);
    }
}

/// A file's name and text, and how OPA spells its numbers.
pub(crate) const SPELLED_DATA: [(&str, &str, &str); 2] = [
    ("data.json", r#"{"n": [1.50, 2.0, 7E+2]}"#, "[1.50,2.0,7E+2]"),
    ("data.yaml", "\"n\": [1.50, 2.0, 7.0e+2, 1.0e+21, 1.0e-7]", "[1.5,2,700,1e+21,1e-7]"),
];
pub(crate) const SHOWS_DATA: &str = "package test\nallow if data.n[0] == 1.5\nreason := json.marshal(data.n)";

#[test]
fn a_number_in_a_data_file_is_spelled_as_in_opa() {
    let dir = tempfile::tempdir().unwrap();
    for (name, text, shown) in SPELLED_DATA {
        std::fs::write(dir.path().join(name), text).unwrap();
        let policy =
            Rego::builder().policy_source("test.rego", SHOWS_DATA).data_files([dir.path().join(name)]);
        let verdict = policy.time_limit(PATIENCE).load().unwrap().evaluate(&json!({}));
        assert_eq!((verdict.outcome(), verdict.reason()), (Allow, Some(shown)));
    }
}

#[test]
fn a_rule_that_is_asked_for_many_keys_meets_no_error_under_another() {
    let rules = "package test\nlowered[key] := lower(name) if some key, name in input.names\n\
                 allow if every key in numbers.range(0, input.last) { lowered[key] }";
    let names = Vec::from_iter((0..60).map(|_| json!("A")).chain([json!(1)]));
    let policy = Rego::builder().policy_source("test.rego", rules).time_limit(PATIENCE).load().unwrap();
    assert_eq!(policy.evaluate(&json!({"names": names, "last": 59})).outcome(), Allow);
    assert_eq!(policy.evaluate(&json!({"names": names, "last": 60})).outcome(), Failed);
}

#[test]
fn a_slip_that_opa_does_not_compile_is_refused_with_its_line() {
    for (rules, cause) in SLIPS {
        let refusal =
            Rego::builder().policy_source("test.rego", format!("package test\n{rules}")).load().unwrap_err();
        let message = refusal.to_string();
        assert!(message.contains("test.rego:3") && message.contains(cause), "{rules}: {message}");
    }
}

#[test]
fn a_variable_in_the_comprehension_that_defines_it_is_refused() {
    for body in ["y = [1 | y = input.y]", "y > 1; y = (2 in [z | y > input.a; y = input.a; z := 1])"] {
        let policy =
            Rego::builder().policy_source("test.rego", format!("package test\nallow if {{ {body} }}"));
        let message = policy.load().unwrap_err().to_string();
        assert!(
            message.contains("test.rego:2") && message.contains("`y` is used in the comprehension"),
            "{message}"
        );
    }
}

#[test]
fn a_body_that_opa_reads_by_its_log_level_is_refused() {
    let rules = "package test\nallow := input.x if { not true; print(1) }";
    let message = Rego::builder().policy_source("test.rego", rules).load().unwrap_err().to_string();
    assert!(message.contains("test.rego:2") && message.contains("`not true` beside `print`"), "{message}");
}

#[test]
fn a_value_from_a_walk_is_refused_only_where_opa_may_miss_a_second() {
    let load = |rules| Rego::builder().policy_source("test.rego", format!("package test\n{rules}")).load();
    for rules in [
        "allow if r\nr := y if walk(input.x, [_, y])",
        "z if a\na := y if [_, y] = walk(input.x)",
        "allow if f(input.x)\nf(x) := false if not x else := y if walk(x, [_, y])",
    ] {
        let message = load(rules).unwrap_err().to_string();
        assert!(message.contains("test.rego:3") && message.contains("`walk`"), "{message}");
    }
    for rules in [
        "allow := true\nreason := y if { walk(input.x, [_, y]); is_string(y) }",
        "allow if r\nr if walk(input.x, [_, \"a\"])",
        "allow if \"a\" in r\nr := [y | walk(input.x, [_, y])]",
    ] {
        assert_eq!(load(rules).unwrap().evaluate(&json!({"x": ["a"]})).outcome(), Allow, "{rules}");
    }
}

#[test]
fn the_syntax_of_v0_has_the_deprecated_builtins() {
    let policy = Rego::builder().policy_source("test.rego", DEPRECATED).rego_v0(true).time_limit(PATIENCE);
    assert_eq!(policy.load().unwrap().evaluate(&json!({})).outcome(), Allow);
}

#[test]
fn a_rule_that_is_asked_for_many_keys_is_not_worked_out_for_each() {
    let rules = "package test\nknown contains lower(name) if some name in input.names\n\
                 allow if every name in input.names { known[name] }";
    let names = Vec::from_iter((0..5000).map(|number| format!("n{number}")));
    let policy = Rego::builder().policy_source("test.rego", rules).time_limit(PATIENCE).load().unwrap();
    assert_eq!(policy.evaluate(&json!({"names": names})).outcome(), Allow);
}
