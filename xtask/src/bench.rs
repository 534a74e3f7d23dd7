//! Builds what the benchmark, the stress trials and the soak need, and runs them.

use std::{env, path::Path, process::Command};

use anyhow::Result;

use crate::{
    install,
    interop::{OPA, nginx, postgres, python},
    process,
};

/// `arguments` go to the program in `bench/`, after `command`.
pub fn run(root: &Path, command: &str, arguments: &[String]) -> Result<()> {
    let (folder, search_path) = (install::folder(root)?, env::var_os("PATH").unwrap_or_default());
    // Only these, since each takes minutes to link.
    let programs = ["--bin=reference-agent", "--bin=weave", "--bin=weave-bench"];
    process::run(process::cargo().args(["build", "--release", "--workspace"]).args(programs))?;
    let mut bench = Command::new(folder.with_file_name("release").join("weave-bench"));
    if command == "measure" {
        let peers = folder.join("peers");
        let mut cargo = process::cargo();
        cargo.current_dir(root.join("bench/peers")).env("CARGO_TARGET_DIR", &peers);
        process::run(cargo.args(["build", "--release", "--locked"]))?;
        bench.env("WEAVE_BENCH_PEERS", peers.join("release"));
        bench.env("WEAVE_TEST_PYTHON", python::MAIN.provide(root, &folder)?);
        bench.env("WEAVE_TEST_PYTHON_STEPS", python::STEPS.provide(root, &folder)?);
        bench.env("WEAVE_BENCH_NGINX", nginx::provide(&search_path, &folder)?);
        bench.env("WEAVE_TEST_POSTGRES", postgres::provide(&search_path, &folder)?);
    }
    if command == "soak" {
        bench.env("WEAVE_TEST_OPA", OPA.provide(&search_path, &folder)?);
    }
    process::run(bench.arg(command).args(arguments))
}
