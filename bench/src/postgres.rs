//! A PostgreSQL server on loopback, and a slow network in front of it.

use std::{
    os::unix::fs::chown,
    os::unix::process::CommandExt,
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use crate::{process::free_address, site::provided};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// It is stopped when dropped.
pub(crate) struct Postgres {
    pub(crate) port: u16,
    password: String,
    cores: &'static [usize],
    server: Option<Child>,
    folder: TempDir,
}

impl Postgres {
    pub(crate) async fn new(cores: &'static [usize]) -> Result<Self> {
        let mut postgres = Self::blank(weave::a2a::TaskId::generate().to_string(), cores)?;
        std::fs::write(postgres.folder.path().join("password"), &postgres.password)?;
        postgres
            .run(
                "initdb",
                &["--username=weave", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"],
            )
            .await?;
        postgres.start().await.map(|()| postgres)
    }

    /// A server that follows this one by way of `port`. This one then acknowledges no commit before that one has it.
    pub(crate) async fn synchronous_standby(&self, port: u16) -> Result<Self> {
        let (mut standby, port) = (Self::blank(self.password.clone(), self.cores)?, format!("--port={port}"));
        standby
            .run("pg_basebackup", &[&port, "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast"])
            .await?;
        standby.start().await?;
        let commands = [
            "--command=ALTER SYSTEM SET synchronous_standby_names = '*'",
            "--command=SELECT pg_reload_conf()",
        ];
        self.run("psql", &commands).await.map(|()| standby)
    }

    /// For a client that connects to `port`.
    pub(crate) fn url(&self, port: u16) -> String {
        format!("postgresql://weave:{}@127.0.0.1:{port}/postgres", self.password)
    }

    fn blank(password: String, cores: &'static [usize]) -> Result<Self> {
        let folder = TempDir::with_prefix_in("weave-postgres-", "/tmp")?;
        if geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        Ok(Self { port: free_address()?.port(), password, cores, server: None, folder })
    }

    async fn start(&mut self) -> Result<()> {
        let arguments = ["--listen_addresses=127.0.0.1", "--unix_socket_directories="];
        self.server = Some(self.command("postgres")?.args(arguments).spawn()?);
        while self.run("pg_isready", &[]).await.is_err() {
            ensure!(
                self.server.as_mut().context("no server")?.try_wait()?.is_none(),
                "PostgreSQL did not start"
            );
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        ensure!(
            Command::from(self.command(program)?).args(arguments).status().await?.success(),
            "{program} failed"
        );
        Ok(())
    }

    fn command(&self, program: &str) -> Result<std::process::Command> {
        let mut command = std::process::Command::new("taskset");
        let cores = Vec::from_iter(self.cores.iter().map(usize::to_string)).join(",");
        command.args(["--cpu-list", &cores]).arg(provided("WEAVE_TEST_POSTGRES")?.join(program));
        command.env_clear().current_dir(&self.folder).stdout(Stdio::null()).stderr(Stdio::null()).envs([
            ("PGDATA", "data"),
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &self.port.to_string()),
            ("PGUSER", "weave"),
            ("PGPASSWORD", &self.password),
            ("PGDATABASE", "postgres"),
        ]);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).ok();
            server.wait().ok();
        }
    }
}

/// A port that leads to `port`, and adds `delay` to each round trip.
pub(crate) async fn delayed(port: u16, delay: Duration) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let own_port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, port, delay));
        }
    });
    Ok(own_port)
}

async fn relay(mut client: TcpStream, port: u16, delay: Duration) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let (sender, mut under_way) = mpsc::unbounded_channel();
    let take = async move {
        let mut bytes = vec![0; 64 << 10];
        while let length @ 1.. = from_client.read(&mut bytes).await? {
            sender.send((Instant::now() + delay, bytes[..length].to_vec())).ok();
        }
        Ok(())
    };
    let deliver = async {
        while let Some((due, bytes)) = under_way.recv().await {
            sleep_until(due).await;
            to_server.write_all(&bytes).await?;
        }
        to_server.shutdown().await
    };
    tokio::try_join!(take, deliver, tokio::io::copy(&mut from_server, &mut to_client)).map(drop)
}
