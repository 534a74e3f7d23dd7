use std::{cell::Cell, env, fs};

use anyhow::ensure;
use xtask::install::{Program, once};

/// Cargo stands in for an outside program: it is there wherever these tests run.
fn cargo(version: &'static str) -> Program {
    Program { name: "cargo", package: "cargo", version, version_argument: "--version" }
}

#[test]
fn an_installation_is_repeated_only_after_a_failure_or_for_another_recipe() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("tool");
    let attempts = Cell::new(0);
    let install = |recipe, succeeds: bool| {
        let outcome = once(&prefix, recipe, || {
            attempts.set(attempts.get() + 1);
            fs::create_dir(&prefix)?;
            ensure!(succeeds, "interrupted");
            Ok(())
        });
        (outcome.is_ok(), attempts.get())
    };
    assert_eq!(install("tool==1", false), (false, 1));
    assert_eq!(install("tool==1", true), (true, 2));
    assert_eq!(install("tool==1", true), (true, 2));
    assert_eq!(install("tool==2", true), (true, 3));
}

#[test]
fn a_program_on_the_path_is_used_only_in_the_right_version() {
    let (folder, bin) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let link = bin.path().join("cargo");
    std::os::unix::fs::symlink(env!("CARGO"), &link).unwrap();
    let search_path = env::join_paths([folder.path(), bin.path()]).unwrap();
    assert_eq!(cargo("1").provide(&search_path, folder.path()).unwrap(), link);

    let error = cargo("0.1").provide(&search_path, folder.path()).unwrap_err().to_string();
    assert!(error.contains("cargo 0.1 is needed") && error.contains("micromamba"), "{error}");
}
