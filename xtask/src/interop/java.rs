//! The programs on the official Java SDK.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::process;

/// Runs Checkstyle and the compiler, and gives the folder with `classes` and `dependency`.
pub(super) fn provide(root: &Path, folder: &Path) -> Result<PathBuf> {
    let (output, mut property) = (folder.join("java"), OsString::from("-Doutput="));
    property.push(&output);
    let goals = ["checkstyle:check", "compiler:compile", "dependency:copy-dependencies"];
    let mut maven = Command::new("mvn");
    maven.args(["--quiet", "--batch-mode"]).arg(property).args(goals).current_dir(root.join("interop/java"));
    process::run(&mut maven).context("Maven and Java 17 or later are needed, as `mvn` and `java` on PATH")?;
    Ok(output)
}
