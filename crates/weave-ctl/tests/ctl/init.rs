//! `weave init`. That its project builds and answers is tested by `cargo xtask interop new_project`.

use std::{fs, path::Path};

use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use crate::fixture::{Ran, run, weave};

async fn in_folder(dir: &Path, arguments: &[&str]) -> Ran {
    run(weave(arguments).current_dir(dir)).await
}

fn read(dir: &Path, file: &str) -> String {
    fs::read_to_string(dir.join(file)).unwrap()
}

#[tokio::test]
async fn any_folder_gives_a_valid_config_and_a_package_that_cargo_takes() {
    let dir = TempDir::new().unwrap();
    for (folder, name, package) in [
        ("My Agent_v2", "my-agent-v2", "my-agent-v2"),
        ("2026", "agent-2026", "agent-2026"),
        ("日本", "agent", "agent"),
        ("null", "null", "null"),
        ("nested/build", "build", "agent-build"),
        ("weave-sdk", "weave-sdk", "agent-weave-sdk"),
    ] {
        assert_eq!(in_folder(dir.path(), &["init", folder, "--json"]).await.exits(0).json()["name"], name);
        let project = dir.path().join(folder);
        let report = in_folder(&project, &["validate", "weave.yaml", "--json"]).await.exits(0).json();
        assert_eq!((&report["name"], &report["warnings"]), (&json!(name), &json!([])));
        assert!(read(&project, "Cargo.toml").contains(&format!("name = \"{package}\"\n")));
    }
}

#[tokio::test]
async fn the_policy_allows_a_neighbour_to_greet_a_person_to_approve_and_nothing_else() {
    let dir = TempDir::new().unwrap();
    in_folder(dir.path(), &["init", "--name", "desk", "--trust-domain", "corp.example"]).await.exits(0);
    for (caller, action, status, approving) in [
        ("spiffe://corp.example/agent/a", "greet", 0, 0),
        ("spiffe://corp.example/user/ada", "invite", 0, 0),
        ("spiffe://corp.example/user/ada", "purge", 3, 0),
        ("spiffe://corp.example/agent/a", "purge", 3, 3),
        ("spiffe://example.org/agent/a", "greet", 3, 3),
    ] {
        let callee = "spiffe://corp.example/agent/desk";
        let check = [
            "--config",
            "weave.yaml",
            "authz",
            "check",
            "--caller",
            caller,
            "--callee",
            callee,
            "--action",
            action,
        ];
        in_folder(dir.path(), &check).await.exits(status);
        in_folder(dir.path(), &[&check[..], &["--operation", "DecideApproval"]].concat())
            .await
            .exits(approving);
    }
}

#[tokio::test]
async fn the_policy_has_finance_approve_a_large_invitation() {
    let dir = TempDir::new().unwrap();
    in_folder(dir.path(), &["init", "--name", "desk"]).await.exits(0);
    let check = async |more: &[&str]| {
        let ends =
            ["--caller", "spiffe://example.org/agent/gateway", "--callee", "spiffe://example.org/agent/desk"];
        in_folder(
            dir.path(),
            &[&["--config", "weave.yaml", "authz", "check", "--json"], &ends[..], more].concat(),
        )
        .await
    };
    for (seats, approvers) in [(4, json!(null)), (5, json!(["group:dev/finance"]))] {
        let judged = check(&["--action", "invite", "--data", &json!({"seats": seats}).to_string()]).await;
        assert_eq!(judged.exits(0).json()["demands"][0]["approvers"], approvers);
    }
    for (operation, person, group, status) in [
        ("DecideApproval", "dev/finance-1", "finance", 0),
        ("ListAllTasks", "dev/finance-1", "finance", 3),
        ("ListAllTasks", "dev/operator", "operators", 0),
        ("ListAllTasks", "corp/operator", "operators", 3),
        ("EraseTasks", "dev/operator", "operators", 3),
    ] {
        check(&["--action", operation, "--operation", operation, "--user", person, "--group", group])
            .await
            .exits(status);
    }
}

#[tokio::test]
async fn nothing_is_overwritten() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("README.md"), "mine").unwrap();
    fs::write(dir.path().join("policy.rego"), "mine").unwrap();
    in_folder(dir.path(), &["init"]).await.exits(2).says("policy.rego exists");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);

    fs::remove_file(dir.path().join("policy.rego")).unwrap();
    in_folder(dir.path(), &["init"]).await.exits(0);
    assert_eq!(read(dir.path(), "README.md"), "mine");
}

#[tokio::test]
async fn bad_arguments_are_named_and_write_nothing() {
    let dir = TempDir::new().unwrap();
    for (flag, value, message) in [
        ("--name", "a\"b", "agent.name"),
        ("--trust-domain", "Example Org", "agent.trust_domain"),
        ("--sdk-path", "elsewhere", "no checkout of Weave at elsewhere"),
        ("--sdk-rev", "v1", "--sdk-git"),
    ] {
        in_folder(dir.path(), &["init", "new", flag, value]).await.exits(2).says(message);
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn an_installed_program_names_the_repository_that_it_came_from() {
    // Beside the program, so that it can be linked. A copy could be busy while another test forks.
    let root = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = root.path().join("bin/weave");
    fs::create_dir(root.path().join("bin")).unwrap();
    fs::hard_link(env!("CARGO_BIN_EXE_weave"), &program).unwrap();
    for (source, location) in [
        ("git+https://me:secret@git.example/w?branch=b#abc", r#"git = "https://git.example/w", rev = "abc""#),
        ("git+ssh://git@git.example/w#abc", r#"git = "ssh://git@git.example/w", rev = "abc""#),
        ("git+file:///srv/w#abc", r#"git = "file:///srv/w", rev = "abc""#),
        ("path+file:///srv/w", r#"path = "/"#),
    ] {
        let package = format!("weave-ctl {} ({source})", env!("CARGO_PKG_VERSION"));
        fs::write(root.path().join(".crates2.json"), json!({"installs": {package: {}}}).to_string()).unwrap();
        let dir = TempDir::new().unwrap();
        let status = Command::new(&program).arg("init").current_dir(&dir).output().await.unwrap().status;
        assert!(status.success());
        let manifest = read(dir.path(), "Cargo.toml");
        assert_eq!(manifest.matches(location).count(), 2, "{manifest}");
    }
}
