use std::{path::PathBuf, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use weave::{Config, agent::Outbound, id::SpiffeId};
use weave_dev::{DevCa, WorkloadServer};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const SAME_DOMAIN: &str =
    "package test\nallow if input.caller_trust_domain == input.resource_trust_domain\n";

/// One trust domain's workloads, each with a socket, a policy file and a config of its own.
pub(crate) struct Fleet {
    ca: DevCa,
    dir: TempDir,
    lifetime: Duration,
    sockets: Vec<WorkloadServer>,
    peers: Value,
}

pub(crate) fn id(name: &str) -> SpiffeId {
    format!("spiffe://example.org/agent/{name}").parse().unwrap()
}

impl Fleet {
    pub(crate) fn new(certificate_lifetime: Duration) -> Self {
        let ca = DevCa::new("example.org".parse().unwrap()).unwrap();
        Self {
            ca,
            dir: TempDir::new().unwrap(),
            lifetime: certificate_lifetime,
            sockets: Vec::new(),
            peers: json!({}),
        }
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join(file)
    }

    /// Starts a reference agent, which workloads made later know as a peer.
    pub(crate) async fn serve(&mut self, name: &str) -> Child {
        let mut agent = Command::new(env!("CARGO_BIN_EXE_reference-agent"))
            .arg(self.configure(name).await)
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut log = BufReader::new(agent.stderr.take().unwrap()).lines();
        let address = async {
            loop {
                let line = log.next_line().await.unwrap().expect("the agent ended before it listened");
                eprintln!("{line}");
                let record: Value = serde_json::from_str(&line).unwrap_or_default();
                if record["message"] == "listening" {
                    return record["address"].clone();
                }
            }
        };
        self.peers[name] = json!({"address": tokio::time::timeout(PATIENCE, address).await.unwrap()});
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("{line}");
            }
        });
        agent
    }

    pub(crate) async fn caller(&mut self, name: &str) -> Outbound {
        Config::from_file(self.configure(name).await).unwrap().outbound().await.unwrap()
    }

    async fn configure(&mut self, name: &str) -> PathBuf {
        let socket = WorkloadServer::builder(self.ca.clone(), id(name)).lifetime(self.lifetime);
        let socket = socket.bind(self.path(&format!("{name}.sock"))).await.unwrap();
        let config = json!({
            "agent": {"name": name, "trust_domain": "example.org"},
            "identity": {"spiffe_endpoint": socket.endpoint()},
            "authorization": {"policy_files": [format!("{name}.rego")]},
            "server": {"host": "127.0.0.1", "port": 0},
            "peers": self.peers,
        });
        self.sockets.push(socket);
        std::fs::write(self.path(&format!("{name}.rego")), SAME_DOMAIN).unwrap();
        let path = self.path(&format!("{name}.json"));
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }
}
