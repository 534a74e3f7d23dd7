//! Each target takes any bytes, and panics if a parser does or if what it gives breaks a rule.
//!
//! `inputs/TARGET` holds the seeds and every input that once broke it.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a target reports a find by panicking")]

mod cards;
mod dialects;
mod ids;
mod replies;
mod sse;
mod tokens;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Tries one input.
pub type Target = fn(&[u8]);

/// Every target, by name.
pub const TARGETS: [(&str, Target); 11] = [
    ("agentvault", dialects::agentvault),
    ("cards", cards::read),
    ("grpc", dialects::grpc),
    ("ids", ids::id),
    ("jsonrpc", dialects::jsonrpc),
    ("patterns", ids::pattern),
    ("replies", replies::read),
    ("rest", dialects::rest),
    ("sse", sse::read),
    ("tokens", tokens::present),
    ("v0_3", dialects::v0_3),
];

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// Panics if there is none of that name.
pub fn target(name: &str) -> Target {
    TARGETS
        .iter()
        .find(|(known, _)| *known == name)
        .unwrap_or_else(|| panic!("there is no target {name:?}"))
        .1
}

/// Several targets take a line that says what to do, and then their data.
fn first_line(input: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}
