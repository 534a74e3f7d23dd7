//! The Rust blocks of today's manual compile.

macro_rules! shown {
    ($($name:literal),+) => { $(include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));)+ };
}

macro_rules! new_since_first_release {
    ($($name:literal),+) => { shown!($($name),+) };
}

#[allow(clippy::duplicate_mod, reason = "its macros give other blocks here")]
#[path = "surroundings.rs"]
mod surroundings;

#[test]
fn every_rust_block_is_compiled() {
    for page in weave_manual::pages().unwrap() {
        for (name, _) in page.rust() {
            let is_there = include_str!("surroundings.rs").contains(&format!("{name:?}"));
            assert!(is_there, "add {name:?} to surroundings.rs");
        }
    }
}
