use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use weave::id::SpiffeId;
use weave_dev::DevCa;

use super::{Process, id};

const LIFETIME: Duration = Duration::from_secs(60 * 60);

pub(crate) const POLICY: &str = r#"
package weave.authz

allow if input.caller_trust_domain == "example.org"

deny if reason

reason := "whoami is closed" if input.action == "whoami"

reason := "outcasts stay out" if {
    input.direction == "inbound"
    input.source_agent.name == "outcast"
    input.target_agent.name != "hub"
}
"#;

/// The trust domain `example.org` with its files. Its policy allows members everything but `whoami`, and
/// serves all of them but `outcast`, whom only the hub lets in.
pub(crate) struct Domain {
    ca: DevCa,
    dir: TempDir,
}

/// A process that listens on loopback.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) url: String,
    pub(crate) process: Process,
}

impl Server {
    /// Starts one of our programs, and reads its address from its log.
    pub(crate) async fn start(command: &mut Command) -> Self {
        let mut process = Process::start(command);
        let address = process.wait_for(listening_address).await;
        Self { address, url: format!("https://{address}"), process }
    }
}

impl Domain {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("policy.rego"), POLICY).unwrap();
        Self { ca: DevCa::new("example.org".parse().unwrap()).unwrap(), dir }
    }

    /// Holds the configs, and each agent's data under `.weave/NAME`.
    pub(crate) fn folder(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn policy_file(&self) -> PathBuf {
        self.dir.path().join("policy.rego")
    }

    /// A new certificate, its key and the CA's certificate, in the order that scripts take them.
    pub(crate) fn pem_files(&self, name: &str) -> [PathBuf; 3] {
        self.pem_files_of(&id(name))
    }

    fn pem_files_of(&self, id: &SpiffeId) -> [PathBuf; 3] {
        let paths = self.ca.write_pem(id, LIFETIME, self.dir.path()).unwrap();
        [paths.certificate, paths.private_key, paths.ca_cert]
    }

    /// Writes a config file for the agent `name`, with `sections` beside its identity and policy.
    pub(crate) fn config(&self, name: &str, mut sections: Value) -> PathBuf {
        let own_id =
            sections["agent"]["spiffe_id"].as_str().map_or_else(|| id(name), |id| id.parse().unwrap());
        let [certificate, key, ca] = self.pem_files_of(&own_id);
        sections["agent"]["name"] = name.into();
        sections["agent"]["trust_domain"] = "example.org".into();
        sections["identity"] = json!({
            "provider": "mtls-static",
            "certificate_path": certificate,
            "private_key_path": key,
            "ca_cert_path": ca,
        });
        if sections["authorization"].is_null() {
            sections["authorization"] = json!({"policy_files": ["policy.rego"]});
        }
        let path = self.config_path(name);
        fs::write(&path, sections.to_string()).unwrap();
        path
    }

    /// Starts the reference agent, with the server's setting `switch` on.
    pub(crate) async fn reference_agent(&self, switch: Option<&str>) -> Server {
        let mut server = json!({"host": "127.0.0.1", "port": 0});
        if let Some(switch) = switch {
            server[switch] = true.into();
        }
        self.reference_agent_as("reference", json!({"server": server})).await
    }

    /// Starts the reference agent under another name, with `sections` in its config file.
    pub(crate) async fn reference_agent_as(&self, name: &str, sections: Value) -> Server {
        let config = self.config(name, sections);
        Server::start(Process::binary("reference-agent").arg(config)).await
    }

    /// Starts `weave proxy` in front of the reference agent.
    pub(crate) async fn proxy(&self, agent: &Server, flags: &[&str]) -> Server {
        let peer = json!({"spiffe_id": id("reference").as_str(), "address": agent.address});
        let config = self.config("proxy", json!({"peers": {"reference": peer}}));
        let mut process = Process::start(
            Process::binary("weave")
                .arg("--config")
                .arg(config)
                .args(["proxy", "--listen", "127.0.0.1:0", "reference"])
                .args(flags),
        );
        let address = process.wait_for(|line| line.strip_prefix("listening on http://")?.parse().ok()).await;
        Server { address, url: format!("http://{address}"), process }
    }

    /// Starts a script that takes PEM files and reports its `address`.
    pub(crate) async fn sdk_agent(&self, mut script: Command, name: &str) -> Server {
        let mut process = Process::start(script.args(self.pem_files(name)));
        let address = process.report().await["address"].as_str().unwrap().parse().unwrap();
        Server { address, url: format!("https://{address}"), process }
    }

    /// Starts such a script in plain HTTP, and `weave sidecar` in front of it.
    pub(crate) async fn behind_sidecar(&self, mut script: Command, name: &str) -> (Server, Process) {
        let mut upstream = Process::start(&mut script);
        let url = format!("http://{}", upstream.report().await["address"].as_str().unwrap());
        let sections = json!({"server": {"host": "127.0.0.1", "port": 0}, "sidecar": {"upstream": url}});
        let config = self.config(name, sections);
        let mut process = Process::start(Process::binary("weave").arg("--config").arg(config).arg("sidecar"));
        let address = process.wait_for(|line| line.strip_prefix("listening on https://")?.parse().ok()).await;
        (Server { address, url: format!("https://{address}"), process }, upstream)
    }

    /// The certificate in the config file of the agent `name`.
    pub(crate) fn certificate(&self, name: &str) -> PathBuf {
        let config: Value = serde_json::from_slice(&fs::read(self.config_path(name)).unwrap()).unwrap();
        config["identity"]["certificate_path"].as_str().unwrap().into()
    }

    fn config_path(&self, name: &str) -> PathBuf {
        self.dir.path().join(Path::new(name).with_extension("json"))
    }
}

fn listening_address(log_line: &str) -> Option<SocketAddr> {
    let mut words = log_line.split([' ', '=', '"', '/']);
    log_line.contains("listening").then(|| words.find_map(|word| word.parse().ok()))?
}
