//! Checks the dependencies against `deny.toml`.

use std::{env, path::Path, process::Command};

use anyhow::Result;

use crate::{
    install::{self, Program},
    process,
};

const CARGO_DENY: Program =
    Program { name: "cargo-deny", package: "cargo-deny", version: "0.19", version_argument: "--version" };

/// Fails on a banned crate, a licence that is not allowed, or a source other than crates.io.
pub fn run(root: &Path) -> Result<()> {
    let program = CARGO_DENY.provide(&env::var_os("PATH").unwrap_or_default(), &install::folder(root)?)?;
    process::run(
        Command::new(program).args(["--workspace", "check", "bans", "licenses", "sources"]).current_dir(root),
    )
}
