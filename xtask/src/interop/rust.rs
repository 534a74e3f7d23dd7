//! The programs on the official Rust SDK. They are outside the workspace, so `--workspace` checks miss them.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::process;

const CLIENT: &str = "interop/rust";
const BENCHMARK_PEERS: &str = "bench/peers";

/// The client's executable, built from its own lock file.
pub(super) fn provide(root: &Path, folder: &Path) -> Result<PathBuf> {
    process::run(cargo(&root.join(CLIENT), folder).args(["build", "--locked"]))?;
    Ok(folder.join("rust/debug/a2a-rust-client"))
}

/// Runs rustfmt and clippy.
pub(super) fn lint(root: &Path, folder: &Path) -> Result<()> {
    for project in [CLIENT, BENCHMARK_PEERS].map(|project| root.join(project)) {
        process::run(cargo(&project, folder).args(["fmt", "--check"]))?;
        process::run(cargo(&project, folder).args(["clippy", "--locked", "--", "--deny", "warnings"]))?;
    }
    Ok(())
}

fn cargo(project: &Path, folder: &Path) -> Command {
    let mut command = process::cargo();
    command.current_dir(project).env("CARGO_TARGET_DIR", folder.join("rust"));
    command
}
