use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::fleet::in_time;

/// A running reference agent. It is killed when dropped, and its log is shown if the test fails.
pub(crate) struct Process {
    pub(crate) address: SocketAddr,
    config: PathBuf,
    child: Child,
}

impl Process {
    /// Waits until the agent listens. If it exits first, the error is what it printed.
    pub(crate) async fn start(config: &Path) -> Result<Self, String> {
        Self::start_with(config, &[]).await
    }

    /// Like [`start`](Self::start), with these environment variables. A restart has none.
    pub(crate) async fn start_with(config: &Path, variables: &[(&str, &str)]) -> Result<Self, String> {
        // With SIGXFSZ ignored, a write past the limit on file size fails as on a full disk.
        let mut child = Command::new("/bin/sh")
            .args(["-c", r#"trap '' XFSZ; exec "$0" "$1" >&2"#, env!("CARGO_BIN_EXE_reference-agent")])
            .arg(config)
            .env_clear()
            .envs(variables.iter().copied())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let label = config.file_stem().unwrap().display().to_string();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut printed = String::new();
        while let Some(line) = in_time(log.next_line()).await.unwrap() {
            eprintln!("[{label}] {line}");
            let record: Value = serde_json::from_str(&line).unwrap_or_default();
            if record["message"] == "listening" {
                tokio::spawn(async move {
                    while let Ok(Some(line)) = log.next_line().await {
                        eprintln!("[{label}] {line}");
                    }
                });
                let address = record["address"].as_str().unwrap().parse().unwrap();
                return Ok(Self { address, config: config.into(), child });
            }
            printed += &line;
        }
        assert!(!in_time(child.wait()).await.unwrap().success());
        Err(printed)
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) async fn exit(&mut self) -> ExitStatus {
        in_time(self.child.wait()).await.unwrap()
    }

    /// As `kill -9`.
    pub(crate) async fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the agent had exited by itself");
        self.child.kill().await.unwrap();
    }

    /// Asks the agent to drain, and waits for its clean exit.
    pub(crate) async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.exit().await.success());
    }

    /// Starts an agent that has exited again, at the same address.
    pub(crate) async fn restart(&mut self) {
        *self = Self::start(&self.config).await.unwrap();
    }
}

/// A port from below the ephemeral range, so that no connection takes it while its server is down.
///
/// Its UDP twin stays bound until this process ends, which keeps other tests off it, in this process or another.
pub(crate) fn lasting_port() -> u16 {
    let claim = |port| {
        let twin = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        std::mem::forget(twin);
        Some(port)
    };
    (20_000..30_000).find_map(claim).unwrap()
}
