//! One replica against three, on a PostgreSQL server that shares the machine with them.

use std::{os::unix::fs::chown, process::Stdio, time::Duration};

use anyhow::{Result, ensure};
use rustix::process::{Signal, geteuid, kill_process};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    connection::{Dialer, Http},
    echo::Binding,
    load::{CONNECTIONS, Load, Until, median},
    process::{Process, free_address},
    site::{Site, provided},
};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub(super) async fn run(site: &Site) -> Result<()> {
    let (folder, port) =
        (TempDir::with_prefix_in("weave-postgres-", "/tmp")?, free_address()?.port().to_string());
    let password = weave::a2a::TaskId::generate().to_string();
    std::fs::write(folder.path().join("password"), &password)?;
    let command = |program: &str| {
        let mut command = Command::new(provided("WEAVE_TEST_POSTGRES")?.join(program));
        command.env_clear().envs([
            ("PGDATA", "data"),
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &port),
            ("PGUSER", "weave"),
        ]);
        command.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        if geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
            command.uid(NOBODY).gid(NOBODY);
        }
        anyhow::Ok(command)
    };
    let made = command("initdb")?
        .args(["--username=weave", "--pwfile=password", "--auth=scram-sha-256"])
        .status()
        .await?;
    ensure!(made.success(), "initdb failed");
    let mut postgres =
        command("postgres")?.args(["--listen_addresses=127.0.0.1", "--unix_socket_directories="]).spawn()?;
    while !command("pg_isready")?.status().await?.success() {
        ensure!(postgres.try_wait()?.is_none(), "PostgreSQL did not start");
    }
    let outcome = compare(site, &format!("postgres://weave:{password}@127.0.0.1:{port}/postgres")).await;
    kill_process(Process::of(&postgres)?.0, Signal::QUIT)?;
    postgres.wait().await?;
    outcome
}

async fn compare(site: &Site, url: &str) -> Result<()> {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..3 {
        for (count, samples) in [1, 3].into_iter().zip(&mut samples) {
            let (mut replicas, mut connections) = (Vec::new(), Vec::new());
            for _ in 0..count {
                replicas.push(site.reference_agent(json!({"tasks": {"store": url}})).await?);
            }
            for replica in replicas.iter().cycle().take(CONNECTIONS) {
                connections.push(Dialer::new(site, "load", replica.address, Http::One)?.connect().await?);
            }
            let mut load = Load { connections, binding: Binding::JsonRpc, words: Default::default() };
            load.run(Until::Elapsed(Duration::from_secs(1))).await?;
            samples.push(load.run(Until::Elapsed(Duration::from_secs(3))).await?.per_second());
        }
    }
    let [one, three] = samples.map(median);
    println!(
        "Echoes a second on PostgreSQL: {one:.0} with one replica, {three:.0} with three, ratio {:.2}",
        three / one
    );
    Ok(())
}
