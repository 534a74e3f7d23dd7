//! One trust domain's certificates and configs, and the programs that use them.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;
use weave::{agent::Outbound, id::SpiffeId};
use weave_dev::DevCa;

use crate::process::{Server, pinned};

pub(crate) const POLICY: &str = include_str!("../policy.rego");
/// So many agents named `caller-N` may call too.
pub(crate) const CROWD: usize = 300;
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Site {
    pub(crate) ca: DevCa,
    folder: TempDir,
}

pub(crate) fn id(name: &str) -> Result<SpiffeId> {
    Ok(format!("spiffe://example.org/agent/{name}").parse()?)
}

/// The path that `cargo xtask` puts in `variable`.
pub(crate) fn provided(variable: &str) -> Result<PathBuf> {
    env::var_os(variable).map(Into::into).with_context(|| format!("{variable} is set by cargo xtask"))
}

/// A program of this workspace.
pub(crate) fn ours(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

pub(crate) fn in_memory() -> Value {
    json!({"tasks": {"store": "memory"}})
}

/// `sections` under a policy that allows every agent everything.
pub(crate) fn open(mut sections: Value) -> Value {
    sections["authorization"] = json!({"rules": [{"callers": ["spiffe://example.org/agent/*"]}]});
    sections
}

impl Site {
    /// Beside the build, since `/tmp` may be memory, where a sync costs nothing.
    pub(crate) fn new() -> Result<Self> {
        let folder = TempDir::with_prefix_in("bench-", ours("")?)?;
        let actions = ["echo", "count", "chat", "forward", "steps", "GetHealth", "ListTasks"];
        fs::write(folder.path().join("policy.rego"), POLICY)?;
        let crowd = (0..CROWD).map(|number| format!("caller-{number}"));
        let grants =
            crowd.chain(["load", "polite", "worker"].map(String::from)).map(|name| (name, json!(actions)));
        fs::write(folder.path().join("data.json"), json!({"grants": Value::from_iter(grants)}).to_string())?;
        Ok(Self { ca: DevCa::new("example.org".parse()?)?, folder })
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// A certificate, its key and the CA's certificate.
    pub(crate) fn pem_files(&self, name: &str) -> Result<[PathBuf; 3]> {
        let paths = self.ca.write_pem(&id(name)?, LIFETIME, self.folder.path())?;
        Ok([paths.certificate, paths.private_key, paths.ca_cert])
    }

    /// Writes a config with a new data folder. What `sections` leave out is on: policy, audit to a file and metrics.
    pub(crate) fn config(&self, name: &str, sections: Value) -> Result<(PathBuf, TempDir)> {
        let (data, [certificate, key, ca]) = (TempDir::new_in(&self.folder)?, self.pem_files(name)?);
        let mut config = json!({
            "agent": {"name": name, "trust_domain": "example.org", "data_dir": data.path()},
            "identity": {"provider": "mtls-static", "certificate_path": certificate, "private_key_path": key, "ca_cert_path": ca},
            "authorization": {"policy_files": [self.path("policy.rego")], "data_files": [self.path("data.json")]},
            "server": {"host": "127.0.0.1", "port": 0},
            "observability": {"metrics": {"port": 0}},
        });
        for (section, value) in sections.as_object().into_iter().flatten() {
            config[section] = value.clone();
        }
        let path = data.path().join("weave.json");
        fs::write(&path, config.to_string())?;
        Ok((path, data))
    }

    pub(crate) async fn reference_agent(&self, sections: Value) -> Result<Server> {
        self.reference_agent_as("server", sections).await
    }

    pub(crate) async fn reference_agent_as(&self, name: &str, sections: Value) -> Result<Server> {
        let (config, data) = self.config(name, sections)?;
        Server::start(pinned(ours("reference-agent")?).arg(config), Some(data)).await
    }

    pub(crate) async fn worker(&self, sections: Value) -> Result<Server> {
        let (config, data) = self.config("worker", sections)?;
        Server::start(pinned(env::current_exe()?).arg("worker").arg(config), Some(data)).await
    }

    /// `role` is the words after `weave`, such as `hub`.
    pub(crate) async fn weave(&self, role: &str, name: &str, sections: Value) -> Result<Server> {
        let (config, data) = self.config(name, sections)?;
        Server::start(pinned(ours("weave")?).arg("--config").arg(config).args(role.split(' ')), Some(data))
            .await
    }

    pub(crate) async fn hub(&self, store: &str) -> Result<Server> {
        let operators = [id("load")?];
        self.weave(
            "hub",
            "hub",
            open(json!({"hub_server": {"operators": operators}, "tasks": {"store": store}})),
        )
        .await
    }

    /// Our own client, which may call anyone. Its audit log is in the folder.
    pub(crate) async fn client(&self, name: &str, peers: Value) -> Result<(Outbound, TempDir)> {
        let (config, data) = self.config(name, open(json!({"peers": peers})))?;
        Ok((weave::Config::from_file(config)?.outbound().await?, data))
    }

    pub(crate) async fn sidecar(&self, upstream: &Server) -> Result<Server> {
        let sections = json!({"tasks": {"store": "memory"}, "sidecar": {"upstream": format!("http://{}", upstream.address)}});
        self.weave("sidecar", "server", sections).await
    }

    /// `floor` or `official`.
    pub(crate) async fn peer(&self, name: &str) -> Result<Server> {
        Server::start(pinned(provided("WEAVE_BENCH_PEERS")?.join(name)).args(self.pem_files("server")?), None)
            .await
    }

    pub(crate) async fn plain_upstream(&self) -> Result<Server> {
        Server::start(&mut pinned(provided("WEAVE_BENCH_PEERS")?.join("official")), None).await
    }

    pub(crate) async fn python(&self) -> Result<Server> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../interop/python/echo_agent.py");
        Server::start(
            pinned(provided("WEAVE_TEST_PYTHON")?).arg("-B").arg(script).args(self.pem_files("server")?),
            None,
        )
        .await
    }
}
