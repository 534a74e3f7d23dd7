//! The demo's directory, identities and processes.

use std::{error::Error, fs, io, path::PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStderr},
};
use weave::id::{SpiffeId, TrustDomain};
use weave_dev::{DevCa, WorkloadServer, WorkloadServerBuilder};

use super::role;
use crate::{dev_folder::socket_dir, failure::Failure};

pub(super) type Outcome<T> = Result<T, Box<dyn Error>>;

pub(super) const TRUST_DOMAIN: &str = "example.org";

/// Dropping it kills the worker and removes every file.
pub(super) struct Stage {
    pub(super) worker: Worker,
    pub(super) planner: Actor,
    pub(super) stranger: Actor,
    ca: DevCa,
    dir: TempDir,
}

/// A directory with a config and a policy, and the Workload API that gives its processes their identity.
pub(super) struct Actor {
    pub(super) name: &'static str,
    home: PathBuf,
    workload_api: WorkloadServer,
}

pub(super) struct Worker {
    pub(super) actor: Actor,
    pub(super) address: String,
    process: Child,
    log: Lines<BufReader<ChildStderr>>,
}

/// How a `weave call` ended.
pub(super) struct Called {
    pub(super) pid: Option<u32>,
    pub(super) status: Option<i32>,
    pub(super) printed: Value,
}

impl Stage {
    pub(super) async fn set() -> Outcome<Self> {
        let dir = socket_dir("weave-demo-")?;
        let domain: TrustDomain = TRUST_DOMAIN.parse()?;
        let (ca, other_ca) = (DevCa::new(domain.clone())?, DevCa::new(domain.clone())?);
        let (worker_id, planner_id) =
            (SpiffeId::agent(&domain, "worker")?, SpiffeId::agent(&domain, "planner")?);

        let files = [include_str!("files/worker.yaml"), include_str!("files/worker.rego")];
        let worker =
            Actor::new(&dir, "worker", files, WorkloadServer::builder(ca.clone(), worker_id)).await?;
        let worker = Worker::start(worker, "worker").await?;

        let config = include_str!("files/planner.yaml").replace("WORKER_ADDRESS", &worker.address);
        let files = [&config, include_str!("files/planner.rego")];
        // The stranger trusts the worker, so a refusal can come only from the worker's side.
        let forged = WorkloadServer::builder(other_ca, planner_id.clone()).federate(&ca);
        let stranger = Actor::new(&dir, "stranger", files, forged).await?;
        let planner =
            Actor::new(&dir, "planner", files, WorkloadServer::builder(ca.clone(), planner_id)).await?;
        Ok(Self { worker, planner, stranger, ca, dir })
    }

    /// Starts an agent that takes handoffs under the guardrails.
    pub(super) async fn executor(&self, name: &'static str) -> Outcome<Worker> {
        let config = include_str!("files/handoff.yaml").replace("AGENT_NAME", name);
        let files = [&config, include_str!("files/llm_guard.rego")];
        let identity =
            WorkloadServer::builder(self.ca.clone(), SpiffeId::agent(&TRUST_DOMAIN.parse()?, name)?);
        Worker::start(Actor::new(&self.dir, name, files, identity).await?, "executor").await
    }
}

impl Actor {
    async fn new(
        dir: &TempDir,
        name: &'static str,
        [config, policy]: [&str; 2],
        identity: WorkloadServerBuilder,
    ) -> Outcome<Self> {
        let home = dir.path().join(name);
        fs::create_dir(&home)?;
        fs::write(home.join("weave.yaml"), config)?;
        fs::write(home.join("policy.rego"), policy)?;
        let workload_api = identity.bind(home.join("api.sock")).await?;
        Ok(Self { name, home, workload_api })
    }

    /// Calls the worker from a new process.
    pub(super) async fn call(&self, capability: &str, data: &str) -> Outcome<Called> {
        self.run(&["call", "worker", capability, "--data", data]).await
    }

    /// Tells this actor's later processes where `peers` listen.
    pub(super) fn introduce(&self, peers: [&Worker; 2]) -> io::Result<()> {
        let peers = peers.map(|peer| format!("  {}: {{address: \"{}\"}}\n", peer.actor.name, peer.address));
        let path = self.home.join("weave.yaml");
        fs::write(&path, format!("{}peers:\n{}", fs::read_to_string(&path)?, peers.concat()))
    }

    /// Plays a role to its end in a new process.
    pub(super) async fn run(&self, role: &[&str]) -> Outcome<Called> {
        let mut process = self.spawn(role)?;
        // Waiting closes a child's input, which would end it.
        let (_stdin, pid) = (process.stdin.take(), process.id());
        let output = process.wait_with_output().await?;
        let printed = serde_json::from_slice(&output.stdout).map_err(|_| {
            format!(
                "the {} gave no result ({}): {}",
                self.name,
                output.status,
                String::from_utf8_lossy(&output.stderr)
            )
        })?;
        Ok(Called { pid, status: output.status.code(), printed })
    }

    /// The decisions in its audit log.
    pub(super) fn audit_log(&self) -> Outcome<Vec<Value>> {
        let log = fs::read_to_string(self.home.join("audit.jsonl"))?;
        // The agent may be in the middle of a line.
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let mut records = whole.map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        records.retain(|record| record["event_type"] == "AUTH_CHECK");
        Ok(records)
    }

    fn spawn(&self, arguments: &[&str]) -> io::Result<Child> {
        role::spawn(&self.home.join("weave.yaml"), &self.workload_api.endpoint(), arguments)
    }
}

impl Worker {
    async fn start(actor: Actor, role: &str) -> Outcome<Self> {
        let mut process = actor.spawn(&[role])?;
        let log = BufReader::new(process.stderr.take().ok_or("the worker has no log")?).lines();
        let mut worker = Self { actor, address: String::new(), process, log };
        worker.address = worker.logged("listening", "address").await?;
        Ok(worker)
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.process.id()
    }

    /// Waits until the worker logs `message`, and gives that event's `field`.
    pub(super) async fn logged(&mut self, message: &str, field: &str) -> Outcome<String> {
        while let Some(line) = self.log.next_line().await? {
            let event: Value = serde_json::from_str(&line).unwrap_or_default();
            if let Some(value) = event[field].as_str().filter(|_| event["message"] == message) {
                return Ok(value.to_owned());
            }
        }
        let mut printed = Vec::new();
        if let Some(stdout) = &mut self.process.stdout {
            tokio::io::copy(stdout, &mut printed).await?;
        }
        Err(match serde_json::from_slice::<Failure>(&printed) {
            Ok(failure) => format!("the worker stopped with this {failure}").into(),
            Err(_) => format!("the worker stopped ({})", self.process.wait().await?).into(),
        })
    }

    pub(super) async fn stop(&mut self) -> io::Result<()> {
        // Waiting closes its input first.
        self.process.wait().await.map(drop)
    }
}
