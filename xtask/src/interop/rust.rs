//! The client on the official Rust SDK. It is outside the workspace, so `--workspace` checks miss it.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::process;

/// The client's executable, built from its own lock file.
pub(super) fn provide(root: &Path, folder: &Path) -> Result<PathBuf> {
    process::run(cargo(root, folder).args(["build", "--locked"]))?;
    Ok(folder.join("rust/debug/a2a-rust-client"))
}

/// Runs rustfmt and clippy.
pub(super) fn lint(root: &Path, folder: &Path) -> Result<()> {
    process::run(cargo(root, folder).args(["fmt", "--check"]))?;
    process::run(cargo(root, folder).args(["clippy", "--locked", "--", "--deny", "warnings"]))
}

fn cargo(root: &Path, folder: &Path) -> Command {
    let mut command = process::cargo();
    command.current_dir(root.join("interop/rust")).env("CARGO_TARGET_DIR", folder.join("rust"));
    command
}
