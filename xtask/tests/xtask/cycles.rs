use std::fs;

/// The cycle in a crate with the modules `a`, which re-exports `Apple`, and `b`, which has the child `deep`.
fn cycle(a: &str, deep: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("b")).unwrap();
    let root = "mod a; mod b; pub use a::Apple;";
    for (file, text) in [("lib.rs", root), ("a.rs", a), ("b/mod.rs", "mod deep;"), ("b/deep.rs", deep)] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    xtask::cycles::find(&folder.path().join("lib.rs")).unwrap()
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    for deep in [
        "use crate::a::Apple;",
        "use crate::{Apple as Fruit};",
        "use super::super::a;",
        "fn f(_: crate::Apple) {}",
    ] {
        assert_eq!(cycle("use super::b;", deep).as_deref(), Some("a -> b -> a"), "{deep}");
    }
}

#[test]
fn imports_that_run_one_way_and_those_of_tests_are_no_cycle() {
    assert_eq!(cycle("", "use crate::Apple;"), None);
    assert_eq!(cycle("use crate::b;", "use super::a; #[cfg(test)] mod tests { use crate::Apple; }"), None);
}
