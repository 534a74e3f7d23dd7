//! OPA keeps a number as it was written, such as `7E+2`. The embedded engine keeps only its value.

use serde_json::{Value, json};
use weave_authz::Rego;

/// `policy` with `input` written into it, and each number that has an exponent spelled as the embedded engine
/// shows it. `None` if there is no such number.
pub(super) fn respelled(policy: &str, input: &Value) -> Option<String> {
    // `object.get` hides from OPA's checker which keys the input lacks.
    let rules = policy.replace("input.", "given_input.");
    // OPA reads no byte order mark inside a policy.
    let input = input.to_string().replace('\u{feff}', "\\ufeff");
    let whole = format!("{rules}\ngiven_input := object.get({{0: {input}}}, 0, 0)\n");
    let speller = "package test\nreason := json.marshal(to_number(input))";
    let speller = Rego::builder().policy_source("test.rego", speller).load().unwrap();
    let is_boundary = |c: char| !c.is_alphanumeric() && !".+-\\".contains(c);
    let words = whole.split_inclusive(is_boundary).map(|piece| {
        let word = piece.trim_end_matches(is_boundary);
        let has_exponent = word.contains(['e', 'E']) && word.parse::<f64>().is_ok();
        let shown =
            has_exponent.then(|| speller.evaluate(&json!(word)).reason().map(str::to_owned)).flatten();
        piece.replacen(word, shown.as_deref().unwrap_or(word), 1)
    });
    Some(String::from_iter(words)).filter(|changed| *changed != whole)
}
