use xtask::api::check;

const LISTED: &str = "pub fn weave::a(u8)\npub fn weave::b() -> alloc::string::String\n";

fn problem(current: &str, may_differ: bool) -> String {
    check(LISTED, current, may_differ).unwrap_err().to_string()
}

#[test]
fn an_item_may_leave_or_change_only_in_an_update() {
    check(LISTED, LISTED, false).unwrap();
    for current in [&LISTED.replace("u8", "u16"), "pub fn weave::b() -> alloc::string::String\n"] {
        let problem = problem(current, false);
        assert!(
            problem.contains("CHANGELOG.md") && problem.ends_with(":\n  pub fn weave::a(u8)"),
            "{problem}"
        );
        check(LISTED, current, true).unwrap();
    }
}

#[test]
fn an_addition_must_be_listed_and_name_no_unstable_crate() {
    let grown = format!("{LISTED}pub fn weave::c()\n");
    check(LISTED, &grown, true).unwrap();
    assert!(problem(&grown, false).contains("--update"));
    assert!(problem(&format!("{LISTED}pub fn weave::c(&sqlx::PgPool)\n"), true).contains("may change"));
}
