//! Builds each crate by itself, where no other crate's features can make up for one that it forgot.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::process;

/// Fails on an error or a warning, with no features or with all.
pub fn run(root: &Path) -> Result<()> {
    for package in crate::published(root)? {
        let choices = ["--no-default-features", "--all-features"];
        for features in &choices[..if package.features.is_empty() { 1 } else { 2 }] {
            println!("{} {features}", package.name);
            let check = ["clippy", "--quiet", "--no-deps", "--package", &package.name, features];
            let output = process::cargo().args(check).args(["--", "--deny=warnings"]).output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            // A crate that was first built as a dependency only repeats its warnings, and does not fail on them.
            ensure!(output.status.success() && !said.contains("warning"), "{said}");
        }
    }
    Ok(())
}
