//! What the manual and the Compose file say of SPIRE, as they are written.

use std::{env, fs, os::unix::process::CommandExt, path::Path, process::Command};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use weave_manual::Page;

use crate::harness::{Process, Spire, free_address, provided, succeeds, workspace_root};

/// Ends what a shell has left in the background.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        kill_process_group(self.0, Signal::KILL).ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn the_page_on_spire_leads_to_two_attested_agents() {
    let (mut script, mut expected) = (String::new(), Vec::new());
    for block in Page::read(&workspace_root().join("docs/spire.md")).unwrap().blocks {
        if !block.label.is_empty() {
            script += &format!("cat > {} <<'END'\n{}END\n", block.label, block.text);
        }
        for line in block.text.lines().filter(|_| block.language == "console") {
            match line.strip_prefix("$ ") {
                Some(command) => script += &format!("{command}\n"),
                None => expected.push(line.trim_end_matches('…').to_owned()),
            }
        }
    }
    for port in ["8081", "8443", "8444"] {
        script = script.replace(port, &free_address().port().to_string());
    }

    let (folder, weave) = (tempfile::tempdir().unwrap(), Process::binary("weave"));
    let programs = [
        Path::new(weave.get_program()).parent().unwrap().into(),
        provided("WEAVE_TEST_SPIRE").get_program().into(),
    ];
    let path =
        env::join_paths(programs.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let mut shell = Command::new("bash");
    shell.env_clear().env("PATH", path).current_dir(folder.path()).process_group(0);
    let mut shell = Process::start(shell.args(["-c", &script]));
    let _group = Group(shell.pid());
    assert!(expected.len() > 3);
    for line in expected {
        shell.wait_for(|printed| printed.starts_with(&line).then_some(())).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn the_spire_configs_of_the_compose_file_start_the_real_programs() {
    let port = free_address().port().to_string();
    // Only what a container would provide is replaced: its volumes, its host name and its network.
    let [server, agent] = ["server", "agent"].map(|role| {
        let config =
            fs::read_to_string(workspace_root().join(format!("deploy/compose/spire/{role}.conf"))).unwrap();
        let folders = ["/var/lib/spire/", "/etc/spire/agent/", "/run/spire/sockets/"];
        let config = folders.iter().fold(config, |config, folder| config.replace(folder, ""));
        let config = config.replace("0.0.0.0", "127.0.0.1").replace("spire-server", "127.0.0.1");
        config.replace("8081", &port).replace("server {", "server {\n socket_path = \"server.sock\"")
    });
    let spire = Spire::with_configs("example.org", &server, &agent).await;
    let user = format!("unix:uid:{}", rustix::process::geteuid().as_raw());
    let worker = spire.id("/agent/worker");
    spire.json(&[
        "entry",
        "create",
        "-parentID",
        &spire.id("/node"),
        "-spiffeID",
        &worker,
        "-selector",
        &user,
    ]);

    let mut show = Process::binary("weave");
    show.arg("--config").arg(spire.config("worker", json!({}))).args(["identity", "show"]);
    assert!(succeeds(&mut show).contains(&worker));
}
