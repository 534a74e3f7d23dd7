//! Follows the tutorial as it is written.

use std::{collections::HashMap, env, fs, path::Path, process::Command};

use tempfile::TempDir;
use weave_manual::Page;

use crate::harness::{Process, succeeds, workspace_root};

/// What the tutorial shows in place of an ID.
const PLACEHOLDERS: [&str; 3] = ["DECISION", "TASK", "REQUEST"];

fn shell(folder: &Path, line: &str) -> Command {
    let weave = Process::binary("weave");
    let (programs, path) = (Path::new(weave.get_program()).parent().unwrap(), env::var_os("PATH").unwrap());
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"WEAVE_")));
    shell.env("PATH", env::join_paths([programs.into()].into_iter().chain(env::split_paths(&path))).unwrap());
    // Sharing the workspace's build folder saves compiling most dependencies again.
    shell.env("CARGO_TARGET_DIR", programs.parent().unwrap()).current_dir(folder).args(["-c", line]);
    shell
}

/// Finds the line in `printed`, and notes the ID that stands where it has a placeholder.
fn expect(line: &str, printed: &str, ids: &mut HashMap<&str, String>) {
    let start = line.trim_end_matches('…');
    let placeholder = PLACEHOLDERS.into_iter().find(|placeholder| start.contains(placeholder));
    let (before, after) =
        placeholder.and_then(|placeholder| start.split_once(placeholder)).unwrap_or((start, ""));
    let found =
        printed.lines().filter_map(|printed| printed.strip_prefix(before)).find(|rest| rest.contains(after));
    let rest = found.unwrap_or_else(|| panic!("{line:?} is not in:\n{printed}"));
    ids.extend(placeholder.zip(rest.split(' ').next().map(str::to_owned)));
}

#[tokio::test]
#[ignore = "builds a project with Cargo; run by cargo xtask interop"]
async fn the_tutorial_works_as_written() {
    let home = TempDir::new().unwrap();
    let (mut folder, mut ids, mut dev) = (home.path().to_owned(), HashMap::new(), None::<Process>);
    for block in Page::read(&workspace_root().join("docs/tutorial.md")).unwrap().blocks {
        if !block.label.is_empty() {
            fs::write(folder.join(&block.label), &block.text).unwrap();
        }
        let mut printed = String::new();
        for line in block.text.lines().filter(|_| block.language == "console") {
            match line.strip_prefix("$ ") {
                // A block with no command shows what the running `weave dev` says.
                None if !block.text.contains("$ ") => {
                    dev.as_mut().unwrap().wait_for(|said| (said == line).then_some(())).await;
                }
                None => expect(line, &printed, &mut ids),
                Some(command) if command.starts_with("cd ") => folder.push(&command[3..]),
                Some("weave dev") => {
                    if let Some(earlier) = dev.take() {
                        earlier.interrupt();
                    }
                    // `weave dev` would build it too, but for longer than the harness waits for a line.
                    succeeds(&mut shell(&folder, "cargo build"));
                    let dev = dev.insert(Process::start(&mut shell(&folder, "exec weave dev")));
                    printed = dev.wait_for(|line| line.starts_with("ready").then(|| line.into())).await;
                }
                Some(command) => {
                    let command =
                        ids.iter().fold(command.to_owned(), |command, (name, id)| command.replace(name, id));
                    let output = shell(&folder, &format!("exec 2>&1; {command}")).output().unwrap();
                    printed = String::from_utf8(output.stdout).unwrap();
                }
            }
        }
    }
    assert_eq!(ids.len(), PLACEHOLDERS.len());
}
