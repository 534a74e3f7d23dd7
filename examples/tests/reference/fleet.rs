use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use weave::{
    Config,
    a2a::{Client, async_trait},
    agent::{Outbound, OutboundSettings, Roster},
    authz::AuditLog,
    id::SpiffeId,
    transport::{Address, ClientSettings, ResolveError, Resolver, Transport},
};
use weave_dev::{DevCa, WorkloadServer};

use crate::process::{Process, lasting_port};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const SAME_DOMAIN: &str =
    "package test\nallow if input.caller_trust_domain == input.resource_trust_domain\n";

/// One trust domain's workloads, each with a socket, a policy file and a config of its own.
pub(crate) struct Fleet {
    ca: DevCa,
    dir: TempDir,
    lifetime: Duration,
    sockets: Vec<WorkloadServer>,
    pub(crate) peers: Value,
}

pub(crate) fn id(name: &str) -> SpiffeId {
    format!("spiffe://example.org/agent/{name}").parse().unwrap()
}

/// Fails the test instead of letting it hang.
#[track_caller]
pub(crate) fn in_time<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let place = std::panic::Location::caller();
    async move { tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("timed out at {place}")) }
}

/// Asks again and again until there is an answer.
#[track_caller]
pub(crate) fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> impl Future<Output = T> {
    in_time(async move {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    })
}

impl Default for Fleet {
    /// With certificates that outlast any test.
    fn default() -> Self {
        Self::new(Duration::from_secs(3600))
    }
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
    pub(crate) async fn serve(&mut self, name: &str) -> Process {
        self.serve_with(name, json!({})).await.unwrap()
    }

    /// Like [`serve`](Self::serve), with more `settings`. The error is what an agent that would not start printed.
    pub(crate) async fn serve_with(&mut self, name: &str, settings: Value) -> Result<Process, String> {
        let agent = Process::start(&self.configure(name, id(name), settings).await).await?;
        self.peers[name] = json!({"address": agent.address});
        Ok(agent)
    }

    pub(crate) async fn caller(&mut self, name: &str) -> Outbound {
        self.calling_config(name, id(name)).await.outbound().await.unwrap()
    }

    pub(crate) async fn user(&mut self, name: &str) -> Outbound {
        let id = format!("spiffe://example.org/user/{name}").parse().unwrap();
        self.calling_config(name, id).await.outbound().await.unwrap()
    }

    /// A client of `target` that tries `replicas` in turn, soon gives up on a silent one, and has no circuit breaker.
    pub(crate) async fn balanced(&mut self, name: &str, target: &str, replicas: &[&Process]) -> Client {
        let config = self.calling_config(name, id(name)).await;
        let usual = config.outbound().await.unwrap();
        let addresses = replicas.iter().map(|replica| replica.address).collect();
        let settings = ClientSettings::default()
            .breaker(u32::MAX, Duration::from_secs(1))
            .keep_alive(Duration::from_secs(2), Duration::from_secs(4));
        let resolver = Arc::new(RoundRobin { addresses, turn: AtomicUsize::new(0) });
        let transport = Transport::new(usual.identity().clone(), resolver, settings);
        let (enforcer, roster) =
            (config.enforcer_with(AuditLog::off()).unwrap(), Roster::clone(usual.roster()));
        Outbound::new(enforcer, transport, roster, OutboundSettings::default()).client(target).unwrap()
    }

    /// A caller may have a server's identity, but not its files.
    async fn calling_config(&mut self, name: &str, id: SpiffeId) -> Config {
        let settings = json!({"agent": {"data_dir": format!("caller-{}", self.sockets.len())}});
        Config::from_file(self.configure(name, id, settings).await).unwrap()
    }

    pub(crate) async fn configure(&mut self, name: &str, id: SpiffeId, mut config: Value) -> PathBuf {
        let stem = format!("{name}-{}", self.sockets.len());
        let socket = WorkloadServer::builder(self.ca.clone(), id.clone()).lifetime(self.lifetime);
        let socket = socket.bind(self.path(&format!("{stem}.sock"))).await.unwrap();
        config["agent"]["name"] = name.into();
        config["agent"]["trust_domain"] = "example.org".into();
        config["agent"]["spiffe_id"] = id.as_str().into();
        config["identity"] = json!({"spiffe_endpoint": socket.endpoint()});
        config["authorization"]["policy_files"] = json!([format!("{name}.rego")]);
        config["server"] = json!({"host": "127.0.0.1", "port": lasting_port()});
        config["peers"] = self.peers.clone();
        self.sockets.push(socket);
        let policy = self.path(&format!("{name}.rego"));
        if !policy.exists() {
            std::fs::write(policy, SAME_DOMAIN).unwrap();
        }
        let path = self.path(&format!("{stem}.json"));
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }
}

struct RoundRobin {
    addresses: Vec<SocketAddr>,
    turn: AtomicUsize,
}

#[async_trait]
impl Resolver for RoundRobin {
    async fn resolve(&self, _: &SpiffeId) -> Result<Address, ResolveError> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        Ok(self.addresses[turn % self.addresses.len()].to_string().parse().unwrap())
    }
}
