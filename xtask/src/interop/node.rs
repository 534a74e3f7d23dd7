//! The npm packages, and the checks on the repository's JavaScript.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{install, process};

const PACKAGE: &str = "interop/node";

/// Node itself, with the locked packages installed beside the scripts, where it looks for them.
pub(super) fn provide(root: &Path) -> Result<PathBuf> {
    let node = process::output(Command::new("node").args(["--print", "process.execPath"]))
        .context("Node.js 20 or later is needed, as `node` and `npm` on PATH")?;
    let package = root.join(PACKAGE);
    let pins = fs::read_to_string(package.join("package-lock.json")).context("reading package-lock.json")?;
    install::once(&package.join("node_modules"), &pins, || npm(root, &["ci", "--no-audit", "--no-fund"]))?;
    Ok(node.trim_end().into())
}

/// Runs tsc and Biome, on the scripts and on the console's page.
pub(super) fn lint(root: &Path) -> Result<()> {
    npm(root, &["run", "--silent", "lint"])
}

fn npm(root: &Path, arguments: &[&str]) -> Result<()> {
    process::run(Command::new("npm").args(arguments).current_dir(root.join(PACKAGE)))
}
