//! Gets Weave in each way that a user can, outside the checkout, and runs it.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{install, process};

/// Tries the last commit. No lock file is used, so dependencies are the newest that the manifests allow.
pub fn run(root: &Path) -> Result<()> {
    let (outside, builds) = (tempfile::tempdir()?, install::folder(root)?.with_file_name("distribution"));
    let outside = outside.path();
    // One build folder and one cheap profile for all three, so that they share their dependencies.
    let building = |mut command: Command, folder: &Path| {
        command.current_dir(folder).env("CARGO_TARGET_DIR", &builds).env("CARGO_PROFILE_DEV_DEBUG", "false");
        command.env("CARGO_INCREMENTAL", "0");
        command
    };
    let install = |prefix: &str, source: &[String]| {
        let mut cargo = building(process::cargo(), outside);
        process::run(cargo.args(["install", "--debug", "--root", prefix]).args(source))?;
        let weave = outside.join(prefix).join("bin/weave");
        process::run(Command::new(&weave).arg("demo").current_dir(outside))?;
        anyhow::Ok(weave)
    };

    let packages = unpack(root, &builds, outside)?;
    let url = format!("file://{}", root.display());
    let weave = install("from-git", &["--git".into(), url.clone(), "weave-ctl".into()])?;
    install("from-packages", &packages)?;

    let project = outside.join("greeter");
    process::run(Command::new(&weave).arg("init").arg(&project))?;
    ensure!(fs::read_to_string(project.join("Cargo.toml"))?.contains(&url), "the project does not use {url}");
    serve(building(Command::new(&weave), &project), building(Command::new(&weave), &project))?;
    println!("weave installs from git and from packages, and a new project serves");
    Ok(())
}

/// Packages every crate and unpacks it in `folder`. Gives the arguments that install from there alone.
fn unpack(root: &Path, builds: &Path, folder: &Path) -> Result<Vec<String>> {
    let packages = crate::published(root)?;
    // Installing them is the verification.
    let mut cargo = process::cargo();
    process::run(cargo.args(["package", "--workspace", "--no-verify", "--target-dir"]).arg(builds))?;
    let mut arguments = Vec::new();
    for package in packages {
        let name = format!("{}-{}", package.name, package.version);
        let archive = builds.join("package").join(&name).with_added_extension("crate");
        process::run(
            Command::new("tar").args(["--extract", "--touch", "--file"]).arg(archive).current_dir(folder),
        )?;
        arguments.extend(match &**package.name {
            "weave-ctl" => ["--path".into(), name],
            library => ["--config".into(), format!("patch.crates-io.{library}.path={:?}", folder.join(name))],
        });
    }
    Ok(arguments)
}

fn serve(mut dev: Command, mut call: Command) -> Result<()> {
    let mut dev = dev.arg("dev").stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(dev.stdout.take().context("weave dev has no output")?).lines();
    let is_ready = lines.by_ref().map_while(Result::ok).any(|line| line.starts_with("ready"));
    let answer = process::output(call.args(["call", "greeter", "greet", "--text", "Ada"]));
    dev.kill()?;
    dev.wait()?;
    ensure!(is_ready, "the new project did not start");
    ensure!(answer?.starts_with("Hello, Ada"), "the new project gave a wrong answer");
    Ok(())
}
