//! A program under test, and what the kernel knows of it.

use std::{
    ffi::OsStr,
    fs,
    net::{SocketAddr, TcpListener},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::Pid;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub(crate) const MIB: f64 = (1 << 20) as f64;

/// It is killed when dropped.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
    child: Child,
    data: Option<tempfile::TempDir>,
}

#[derive(Clone, Copy)]
pub(crate) struct Process(pub(crate) Pid);

/// The command for `program` on the servers' core, out of reach of settings in the environment.
pub(crate) fn pinned(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.env_clear().args(["--cpu-list", &crate::SERVER_CORE.to_string()]).arg(program).kill_on_drop(true);
    command
}

pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

impl Server {
    /// Waits until it says where it listens. `data` is removed with it.
    pub(crate) async fn start(command: &mut Command, data: Option<tempfile::TempDir>) -> Result<Self> {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let process = Process::of(&child)?;
        let mut lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        while let Some(line) = lines.next_line().await? {
            if let Some(address) = address_in(&line) {
                tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
                return Ok(Self { address, process, child, data });
            }
        }
        bail!("this ended before it listened: {:?}", command.as_std())
    }

    /// Its data folder.
    pub(crate) fn folder(&self) -> Result<&std::path::Path> {
        Ok(self.data.as_ref().context("it has no data folder")?.path())
    }

    /// As `kill -9`.
    pub(crate) async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}

impl Process {
    pub(crate) fn of(child: &Child) -> Result<Self> {
        child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).map(Self).context("it has ended")
    }

    /// In user and kernel mode, of all threads.
    pub(crate) fn cpu(self) -> Result<Duration> {
        let stat = self.read("stat")?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: u32 = fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<_, _>>()?;
        Ok(Duration::from_secs(ticks.into()).div_f64(rustix::param::clock_ticks_per_second() as f64))
    }

    pub(crate) fn resident_bytes(self) -> Result<f64> {
        self.size("VmRSS:")
    }

    pub(crate) fn peak_bytes(self) -> Result<f64> {
        self.size("VmHWM:")
    }

    pub(crate) fn open_files(self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0.as_raw_pid()))?.count())
    }

    fn size(self, label: &str) -> Result<f64> {
        let status = self.read("status")?;
        let kib = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
        Ok(kib.context("the process has ended")?.parse::<f64>()? * 1024.0)
    }

    fn read(self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.0.as_raw_pid()))?)
    }
}

fn address_in(line: &str) -> Option<SocketAddr> {
    if let Some(address) =
        line.strip_prefix("listening on https://").or(line.strip_prefix("listening on http://"))
    {
        return address.parse().ok();
    }
    let record: Value = line.parse().ok()?;
    record["address"]
        .as_str()
        .filter(|_| record["message"].is_null() || record["message"] == "listening")?
        .parse()
        .ok()
}
