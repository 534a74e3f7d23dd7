//! Runs the examples of every crate, and checks what they print.
#![cfg(test)]

mod agents;
mod alone;
mod models;
mod program;
mod providers;

use std::collections::BTreeSet;

#[test]
fn every_example_has_a_test_of_its_name() {
    let tests = [
        include_str!("agents.rs"),
        include_str!("alone.rs"),
        include_str!("models.rs"),
        include_str!("providers.rs"),
    ]
    .concat();
    let untested: BTreeSet<_> =
        program::names().filter(|name| !tests.contains(&format!("async fn {name}()"))).collect();
    assert!(untested.is_empty(), "these have none: {untested:?}");
}
