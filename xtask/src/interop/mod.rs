//! Runs the tests that need outside programs. Each test finds its program through an environment variable.

mod chromium;
mod debian;
mod go;
mod java;
mod keycloak;
pub(crate) mod nginx;
mod node;
mod pgbouncer;
pub(crate) mod postgres;
mod prometheus;
pub(crate) mod python;
mod rust;

use std::{
    env,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    install::{self, Program},
    process,
};

pub(crate) const OPA: Program =
    Program { name: "opa", package: "opa", version: "1.17", version_argument: "version" };

const HELM: Program =
    Program { name: "helm", package: "kubernetes-helm", version: "4", version_argument: "version" };
const COMPOSE: Program =
    Program { name: "docker-compose", package: "docker-compose", version: "5", version_argument: "version" };
const API_SERVER: Program = Program {
    name: "kube-apiserver",
    package: "kubernetes-server",
    version: "1.34",
    version_argument: "--version",
};
const ETCD: Program =
    Program { name: "etcd", package: "etcd", version: "3.4", version_argument: "--version" };
/// For the MCP conformance suite.
const NODE_22: Program =
    Program { name: "node", package: "nodejs", version: "22", version_argument: "--version" };
const SHELLCHECK: Program =
    Program { name: "shellcheck", package: "shellcheck", version: "0", version_argument: "--version" };

/// The shell scripts, from the root.
const SCRIPTS: &[&str] = &[".ci/run", "deploy/compose/up"];

/// Our own programs that the tests start.
const BINARIES: &[&str] = &["payments", "reference-agent", "weave"];

/// The test binaries whose ignored tests are run here, but for those that need a real model.
const SUITES: &[&str] = &["ai", "authz", "interop", "reference"];

/// Installs what is missing, checks the scripts, and runs the tests whose names contain `filter`.
pub fn run(root: &Path, filter: Option<&str>) -> Result<()> {
    let folder = install::folder(root)?;
    let search_path = env::var_os("PATH").unwrap_or_default();
    let mut variables = vec![("WEAVE_TEST_POSTGRES", postgres::provide(&search_path, &folder)?)];
    variables.push(("WEAVE_TEST_PGBOUNCER", pgbouncer::provide(&search_path, &folder)?));
    variables.push(("WEAVE_TEST_OPA", OPA.provide(&search_path, &folder)?));
    variables.push(("WEAVE_TEST_HELM", HELM.provide(&search_path, &folder)?));
    variables.push(("WEAVE_TEST_COMPOSE", COMPOSE.provide(&search_path, &folder)?));
    variables.push(("WEAVE_TEST_API_SERVER", API_SERVER.provide(&search_path, &folder)?));
    variables.push(("WEAVE_TEST_ETCD", ETCD.provide(&search_path, &folder)?));
    for environment in python::ENVIRONMENTS {
        variables.push((environment.variable, environment.provide(root, &folder)?));
    }
    variables.push(("WEAVE_TEST_CHROMIUM", chromium::provide(&search_path)?));
    variables.push(("WEAVE_TEST_PROMETHEUS", prometheus::provide(&search_path, &folder)?));
    variables.push(("WEAVE_TEST_NODE", node::provide(root)?));
    variables.push(("WEAVE_TEST_NODE_22", NODE_22.provide(&search_path, &folder)?));
    variables.push(("WEAVE_TEST_RUST_CLIENT", rust::provide(root, &folder)?));
    variables.push(("WEAVE_TEST_JAVA_PEER", java::provide(root, &folder)?));
    variables.push(("WEAVE_TEST_KEYCLOAK", keycloak::provide(root, &folder)?));
    variables.push(("WEAVE_TEST_GO_PEER", go::provide_peer(root, &folder)?));
    variables.push(("WEAVE_TEST_SPIRE", go::provide_spire(root, &folder)?));
    go::lint(root)?;
    python::lint(root, &folder)?;
    process::run(Command::new(SHELLCHECK.provide(&search_path, &folder)?).args(SCRIPTS).current_dir(root))?;
    node::lint(root)?;
    rust::lint(root, &folder)?;

    // With the suites beside them, the binaries get the features of `cargo test --workspace` and share its build.
    process::run(
        process::cargo()
            .args(["build", "--workspace"])
            .args(flags("--bin", BINARIES))
            .args(flags("--test", SUITES)),
    )?;
    check_report(&test(variables, filter)?, filter)
}

/// Builds SPIRE, and prints the folder that it is in.
pub fn build_spire(root: &Path) -> Result<()> {
    println!("{}", go::provide_spire(root, &install::folder(root)?)?.display());
    Ok(())
}

/// Fails if cargo's test `report` shows that nothing ran: in any one suite or, with a filter, in all of them.
pub fn check_report(report: &str, filter: Option<&str>) -> Result<()> {
    let passed =
        report.lines().filter_map(|line| line.strip_prefix("test result: ok. ")?.split_once(" passed"));
    let suites_run = passed.filter(|(count, _)| *count != "0").count();
    match filter {
        Some(filter) => ensure!(suites_run > 0, "no interop test has {filter:?} in its name"),
        None => ensure!(suites_run == SUITES.len(), "one of the suites {SUITES:?} ran no test"),
    }
    Ok(())
}

/// Shows the report as it comes, and returns it if no test failed.
fn test(variables: Vec<(&str, PathBuf)>, filter: Option<&str>) -> Result<String> {
    let mut cargo = process::cargo()
        .args(["test", "--workspace", "--no-fail-fast"])
        .args(flags("--test", SUITES))
        .args(["--", "--ignored", "--color=never", "--skip", "real_model"])
        .args(filter)
        .envs(variables)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut report = Vec::new();
    for line in BufReader::new(cargo.stdout.take().context("cargo has no output")?).lines() {
        report.push(line.inspect(|line| println!("{line}"))?);
    }
    ensure!(cargo.wait()?.success(), "the interop tests failed");
    Ok(report.join("\n"))
}

fn flags<'a>(flag: &'a str, values: &'a [&str]) -> impl Iterator<Item = &'a str> {
    values.iter().flat_map(move |value| [flag, value])
}
