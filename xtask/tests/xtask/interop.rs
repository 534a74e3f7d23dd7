use xtask::interop::check_report;

fn report(passed: &[u32]) -> String {
    passed.iter().map(|count| format!("running\ntest result: ok. {count} passed; 0 failed\n")).collect()
}

#[test]
fn a_suite_that_ran_no_test_is_a_failure() {
    check_report(&report(&[2, 3, 10, 1]), None).unwrap();
    check_report(&report(&[2, 3, 0, 1]), None).unwrap_err();
    check_report("", None).unwrap_err();
}

#[test]
fn a_filter_must_match_a_test_in_some_suite() {
    check_report(&report(&[0, 1, 0]), Some("rotation")).unwrap();
    let error = check_report(&report(&[0, 0, 0]), Some("rotatoin")).unwrap_err();
    assert!(error.to_string().contains("rotatoin"), "{error}");
}
