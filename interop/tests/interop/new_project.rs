//! `weave init`, `weave dev` and `weave call` in an empty folder, with the real Cargo.

use std::{env, fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::harness::{Process, succeeds};

#[tokio::test]
#[ignore = "builds a project with Cargo; run by cargo xtask interop"]
async fn a_new_project_passes_its_tests_and_answers_with_no_edit() {
    let dir = TempDir::new().unwrap();
    let project = dir.path().join("greeter");
    fs::create_dir(&project).unwrap();
    let in_project = |mut command: Command, arguments: &[&str]| {
        // Sharing the workspace's build folder saves compiling most dependencies again.
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        command.envs(env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"WEAVE_")));
        command.env("CARGO_TARGET_DIR", target).args(arguments).current_dir(&project);
        command
    };
    let weave = |arguments| in_project(Process::binary("weave"), arguments);
    let cargo = |arguments| in_project(Command::new(env!("CARGO")), arguments);

    succeeds(&mut weave(&["init"]));
    succeeds(&mut cargo(&["fmt", "--check"]));
    assert!(succeeds(&mut cargo(&["test"])).contains("3 passed"));
    // `weave dev` would build it too, but for longer than the harness waits for a line.
    succeeds(&mut cargo(&["build"]));

    let mut dev = Process::start(&mut weave(&["dev"]));
    dev.wait_for(|line| line.starts_with("ready").then_some(())).await;
    let answer = succeeds(&mut weave(&["call", "greeter", "greet", "--text", "Ada"]));
    assert_eq!(answer, "Hello, Ada, from spiffe://example.org/agent/developer\n");
    let invite = ["call", "greeter", "invite", "--data", r#"{"name": "Ada", "seats": 2}"#, "--as", "alice"];
    assert_eq!(
        succeeds(&mut in_project(Process::binary("weave"), &invite)),
        "Ada is invited, with 2 seats\n"
    );
}
