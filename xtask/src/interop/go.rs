//! The programs in Go: SPIRE, and our peer on the official SDK and go-spiffe.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{install, process};

const PEER: &str = "interop/go/peer";
const SPIRE: &str = "interop/go/spire";
const NEEDED: &str = "Go 1.26 or later is needed, as `go` on PATH";

/// The folder with `spire-server` and `spire-agent`, which are the tools of a module.
pub(super) fn provide_spire(root: &Path, folder: &Path) -> Result<PathBuf> {
    let (module, prefix) = (root.join(SPIRE), folder.join("spire"));
    install::once(&prefix, &fs::read_to_string(module.join("go.mod"))?, || {
        // Optimizing would take longer than the tests do.
        let install = ["install", "-gcflags=all=-N -l", "-ldflags=-s -w", "tool"];
        process::run(go(&module).args(install).env("GOBIN", &prefix)).context(NEEDED)
    })?;
    Ok(prefix)
}

pub(super) fn provide_peer(root: &Path, folder: &Path) -> Result<PathBuf> {
    let program = folder.join("go-peer");
    process::run(go(&root.join(PEER)).args(["build", "-o"]).arg(&program)).context(NEEDED)?;
    Ok(program)
}

/// Runs gofmt and go vet.
pub(super) fn lint(root: &Path) -> Result<()> {
    let unformatted = process::output(Command::new("gofmt").arg("-l").arg(root.join(PEER)))?;
    ensure!(unformatted.is_empty(), "gofmt would change:\n{unformatted}");
    process::run(go(&root.join(PEER)).arg("vet"))
}

fn go(module: &Path) -> Command {
    let mut command = Command::new("go");
    command.current_dir(module);
    command
}
