use std::sync::Arc;

use serde_json::json;
use weave_authz::{Case, PolicyCheck};

use crate::{decisions::embedded, fixtures::call};

const CALL: &str = "caller: spiffe://example.org/agent/a, callee: spiffe://example.org/agent/b";

#[tokio::test]
async fn a_case_is_met_by_its_decision_and_reason_and_never_by_a_failure() {
    let check = PolicyCheck::new(Arc::new(embedded(
        "allow if input.action == \"read\"\ndeny if to_number(input.arguments.n) > 1\nreason := \"why\"",
    )));
    for (row, is_met) in [
        ("input: {action: read}, decision: allow".to_owned(), true),
        ("input: {action: read}, decision: allow, reason: why".to_owned(), true),
        ("input: {action: read}, decision: allow, reason: other".to_owned(), false),
        ("input: {action: read}, decision: deny".to_owned(), false),
        ("input: {}, decision: deny".to_owned(), true),
        ("input: {arguments: {n: x}}, decision: deny".to_owned(), false),
        (format!("call: {{{CALL}, action: read}}, decision: allow"), true),
        (format!("call: {{{CALL}, action: read, data: {{n: 2}}}}, decision: allow"), false),
    ] {
        let case = Case::parse_table(&format!("- {{name: a, {row}}}")).unwrap().remove(0);
        let judgment = check.test(&case).await;
        assert_eq!((case.is_met_by(&judgment), judgment.findings().is_empty()), (is_met, is_met), "{row}");
    }
}

#[test]
fn a_table_that_could_not_test_what_it_means_to_is_refused_with_its_line() {
    for (table, problem) in [
        ("# nothing\n", "no case"),
        ("[]", "no case"),
        ("\n- {name: a, decision: deny}", "line 2 needs either"),
        (&format!("- {{name: a, input: {{}}, call: {{{CALL}, action: a}}, decision: deny}}"), "needs either"),
        ("- {name: a, input: {acton: read}, decision: deny}", "line 1 has the input key \"acton\""),
        ("- {name: a, input: {}, decision: deny, reson: x}", "reson"),
        ("- {name: a, input: {}}", "decision"),
        ("- name: a\n  input: {}\n  decision: maybe", "line 3"),
        ("- name: a\n  input: {}\n  decision: deny\n  decision: allow", "line 4"),
    ] {
        let error = Case::parse_table(table).unwrap_err().to_string();
        assert!(error.contains(problem), "{table}: {error}");
    }
}

#[test]
fn every_key_of_the_real_input_may_be_given_in_a_file_saved_on_windows() {
    let table = format!("\u{feff}- name: a\r\n  input: {}\r\n  decision: allow\r\n", json!(call()));
    assert!(Case::parse_table(&table).unwrap()[0].expects_allow());
}
