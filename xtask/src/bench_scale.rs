//! Runs the benchmark of the task engine on SQLite.

use anyhow::Result;

use crate::process;

/// Builds only the engine and its store, optimised, and prints the figures of one part or of both.
pub fn run(part: Option<&str>) -> Result<()> {
    process::run(
        process::cargo()
            .args(["bench", "--package", "weave-tasks", "--bench", "scale"])
            .args(["--no-default-features", "--features", "sqlite", "--"])
            .args(part),
    )
}
