//! The official conformance suite's scenarios for servers, against `/_mcp/SERVER` in front of a fixture.

use std::{collections::BTreeSet, fs, process::Command};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use weave::agent::sidecar::SidecarAgent;

use super::{agent, fixture, serve};
use crate::harness::{Domain, provided, succeeds, workspace_root};

const REVISIONS: [&str; 2] = ["2025-11-25", "2026-07-28"];

/// Scenarios that do not apply, by the start of their names. Every other one is run, so a new one must pass or be
/// listed here.
const LEFT_OUT: &[(&[&str], &str)] = &[
    (
        &[
            "resources-",
            "sep-2164-",
            "sep-2640-",
            "prompts-",
            "completion-",
            "logging-",
            "tools-call-with-logging",
        ],
        "only tools are served",
    ),
    (
        &[
            "tools-call-sampling",
            "tools-call-elicitation",
            "elicitation-",
            "input-required-result-",
            "tasks-mrtr-",
        ],
        "a server's own requests are not relayed; the clients' tests cover an agent's questions",
    ),
    (&["server-sse-polling"], "a stream cannot be resumed, which is optional"),
    (&["http-custom-header-"], "no listed tool asks for a header"),
    (&["tasks-required-task-error"], "no tool demands a task"),
];

/// Checks that do not apply, within scenarios that do.
const EXCUSED: &[(&[&str], &str)] = &[
    (
        &["sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"],
        "they need a tool that demands sampling",
    ),
    (
        &[
            "sep-2549-prompts-list-caching-hints",
            "sep-2549-resources-list-caching-hints",
            "sep-2549-resources-templates-list-caching-hints",
        ],
        "only tools are served",
    ),
];

fn suite() -> Command {
    let mut command = provided("WEAVE_TEST_NODE_22");
    command.arg(
        workspace_root().join("interop/node/node_modules/@modelcontextprotocol/conformance/dist/index.js"),
    );
    command
}

/// Each scenario for servers, with each of our revisions that it is for.
fn scenarios() -> Vec<(String, &'static str)> {
    let listing = succeeds(suite().args(["list", "--server"]));
    let listed = listing.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split_once(' '));
    let with_revisions = listed.flat_map(|(name, tags)| {
        let is_for = move |revision: &&str| {
            tags.contains(revision) || tags == "[extension]" && *revision == REVISIONS[1]
        };
        REVISIONS.into_iter().filter(is_for).map(move |revision| (name.to_owned(), revision))
    });
    with_revisions.collect()
}

fn checks(url: &str, scenario: &str, revision: &str) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let mut command = suite();
    command.args(["server", "--url", url, "--scenario", scenario, "--spec-version", revision, "--force"]);
    let output = command.args(["--timeout", "90000", "--output-dir"]).arg(folder.path()).output().unwrap();
    let results =
        fs::read_dir(&folder).unwrap().next().unwrap_or_else(|| panic!("{output:?}")).unwrap().path();
    serde_json::from_slice(&fs::read(results.join("checks.json")).unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs the MCP conformance suite; run by cargo xtask interop"]
async fn the_mcp_conformance_suite_passes_what_applies() {
    let (domain, (tools, _tools)) = (Domain::new(), serve(fixture::tool_server).await);
    let (upstream, _upstream) = serve(|url| fixture::upstream(url, mpsc::unbounded_channel().0)).await;
    // The suite can send no token.
    let sidecar = json!({"upstream": upstream, "egress": "127.0.0.1:0", "require_token": false});
    let sections = json!({"sidecar": sidecar, "ai": {"mcp_servers": {"fixture": {"url": tools}}}});
    let sidecar = agent(&domain, "guard", sections).start().await.unwrap();
    let url = format!("http://{}/_mcp/fixture", sidecar.egress_addr().unwrap());

    let (mut applying, mut unused) = (scenarios(), BTreeSet::new());
    for start in LEFT_OUT.iter().flat_map(|(starts, _)| *starts) {
        assert!(
            applying.extract_if(.., |(name, _)| name.starts_with(start)).count() > 0,
            "no {start} scenario"
        );
    }
    // The slow ones mostly wait.
    applying.sort_by_key(|(name, _)| !name.starts_with("tasks-"));
    unused.extend(EXCUSED.iter().flat_map(|(ids, _)| ids.iter().copied()));
    let run = |(scenario, revision): (String, &'static str)| {
        let url = url.clone();
        tokio::task::spawn_blocking(move || {
            (checks(&url, &scenario, revision), format!("{scenario} {revision}"))
        })
    };
    let (mut runs, mut failures, mut passed) =
        (stream::iter(applying).map(run).buffer_unordered(4), Vec::new(), 0);
    while let Some((checks, scenario)) = runs.next().await.transpose().unwrap() {
        let count = |status: &str| checks.iter().filter(|check| check["status"] == status).count();
        println!("{scenario}: {} passed, {} skipped", count("SUCCESS"), count("SKIPPED"));
        passed += count("SUCCESS");
        for check in
            checks.iter().filter(|check| check["status"] == "FAILURE" || check["status"] == "WARNING")
        {
            let id = check["id"].as_str().unwrap();
            unused.remove(id);
            if !EXCUSED.iter().any(|(ids, _)| ids.contains(&id)) {
                failures.push(format!("{scenario}: {id}: {}", check["errorMessage"]));
            }
        }
    }
    assert!(failures.is_empty() && passed > 100, "{passed} passed\n{}", failures.join("\n"));
    assert!(unused.is_empty(), "these need no excuse: {unused:?}");
}
