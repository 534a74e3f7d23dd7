//! Builds the targets in `fuzz/` with coverage counters, and runs libFuzzer on each.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::{install, process};

const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

/// Runs `targets`, or all, one after another. A find is written among the target's inputs, where a test reads it.
pub fn run(root: &Path, targets: &[String], seconds: u32) -> Result<()> {
    let (folder, inputs) = (install::folder(root)?.with_file_name("fuzz"), root.join("fuzz/inputs"));
    // Naming the host keeps the counters out of build scripts.
    let host = process::output(Command::new("rustc").args(["--print", "host-tuple"]))?.trim().to_owned();
    let mut build = process::cargo();
    build.args(["build", "--package", "weave-fuzz", "--features", "libfuzzer", "--target", &host]);
    build.args(["--config", "profile.dev.opt-level=1", "--config", "profile.dev.incremental=false"]);
    process::run(build.env("RUSTFLAGS", COVERAGE).env("CARGO_TARGET_DIR", &folder))?;

    for name in targets {
        ensure!(inputs.join(name).is_dir(), "there is no target {name:?} in fuzz/inputs");
    }
    let mut broken = Vec::new();
    for seeds in fs::read_dir(inputs)? {
        let seeds = seeds?;
        let name = seeds.file_name().display().to_string();
        if !targets.is_empty() && !targets.contains(&name) {
            continue;
        }
        let corpus = folder.join("corpus").join(&name);
        fs::create_dir_all(&corpus)?;
        let mut fuzzer = Command::new(folder.join(&host).join("debug/weave-fuzz"));
        fuzzer.env("WEAVE_FUZZ_TARGET", &name).args([corpus, seeds.path()]);
        fuzzer.args([
            "-timeout=10",
            "-print_final_stats=1",
            "-verbosity=0",
            &format!("-max_total_time={seconds}"),
        ]);
        println!("fuzzing {name}");
        broken.extend(
            process::run(fuzzer.arg(format!("-artifact_prefix={}/", seeds.path().display())))
                .err()
                .map(|_| name),
        );
    }
    ensure!(broken.is_empty(), "these targets broke: {broken:?}");
    Ok(())
}
