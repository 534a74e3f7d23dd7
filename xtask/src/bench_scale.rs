//! Runs the benchmarks of the task engine and of the hub, on SQLite.

use anyhow::Result;

use crate::process;

/// Builds only the crates that are measured, optimised, and prints the figures of one part or of all.
pub fn run(part: Option<&str>) -> Result<()> {
    if part != Some("discovery") {
        process::run(
            process::cargo()
                .args(["bench", "--package", "weave-tasks", "--bench", "scale"])
                .args(["--no-default-features", "--features", "sqlite", "--"])
                .args(part),
        )?;
    }
    if part.is_none_or(|part| part == "discovery") {
        let bench = ["bench", "--package", "weave-hub", "--bench", "discovery", "--no-default-features"];
        process::run(process::cargo().args(bench))?;
    }
    Ok(())
}
