//! The Rust blocks of the 0.1.0 manual still compile.

macro_rules! shown {
    ($($name:literal),+) => { $(include!(concat!(env!("OUT_DIR"), "/0.1.0-", $name, ".rs"));)+ };
}

macro_rules! new_since_first_release {
    ($($name:literal),+) => {};
}

#[allow(clippy::duplicate_mod, reason = "its macros give other blocks here")]
#[path = "surroundings.rs"]
mod surroundings;

#[test]
fn every_rust_block_is_compiled() {
    let shown =
        Vec::from_iter(include_str!("surroundings.rs").lines().filter(|line| line.contains("shown!")));
    for block in weave_manual::first_release().unwrap().blocks.iter().filter(|block| block.language == "rust")
    {
        assert!(shown.iter().any(|line| line.contains(&format!("{:?}", block.label))), "{}", block.label);
    }
}
