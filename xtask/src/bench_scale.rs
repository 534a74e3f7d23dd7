//! Runs the benchmark of the task engine on SQLite.

use anyhow::Result;

use crate::process;

/// Builds only the engine and its store, optimised, and prints the figures.
pub fn run() -> Result<()> {
    let only_sqlite = ["--no-default-features", "--features", "sqlite"];
    process::run(
        process::cargo().args(["bench", "--package", "weave-tasks", "--bench", "scale"]).args(only_sqlite),
    )
}
