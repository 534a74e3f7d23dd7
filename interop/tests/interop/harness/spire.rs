use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use weave::Config;

use super::{POLICY, Process, Server, free_address, provided, succeeds, until};

/// A SPIRE server and its agent. Workloads are told apart by the paths of their programs.
pub(crate) struct Spire {
    pub(crate) domain: &'static str,
    /// Where the server's bundle endpoint listens.
    pub(crate) bundle_endpoint: SocketAddr,
    pub(crate) server: Option<Process>,
    pub(crate) agent: Option<Process>,
    folder: TempDir,
    /// On the file system of our programs, for hard links to them.
    programs: TempDir,
}

impl Spire {
    pub(crate) async fn start(domain: &'static str) -> Self {
        Self::with_plugin(domain, "").await
    }

    /// `plugin` is one more for the server.
    pub(crate) async fn with_plugin(domain: &'static str, plugin: &str) -> Self {
        let (port, bundle_endpoint) = (free_address().port(), free_address());
        let server = format!(
            r#"server {{
                trust_domain = "{domain}"
                data_dir = "server"
                socket_path = "server.sock"
                bind_address = "127.0.0.1"
                bind_port = {port}
                log_level = "WARN"
                experimental {{ cache_reload_interval = "500ms" }}
                federation {{
                    bundle_endpoint {{
                        address = "127.0.0.1"
                        port = {}
                        refresh_hint = "1s"
                        profile "https_spiffe" {{}}
                    }}
                }}
            }}
            plugins {{
                NodeAttestor "join_token" {{ plugin_data {{}} }}
                KeyManager "disk" {{ plugin_data {{ keys_path = "server/keys.json" }} }}
                DataStore "sql" {{ plugin_data {{ database_type = "sqlite3", connection_string = "server/entries.db" }} }}
                {plugin}
            }}"#,
            bundle_endpoint.port()
        );
        let agent = format!(
            r#"agent {{
                trust_domain = "{domain}"
                trust_bundle_path = "bootstrap.pem"
                data_dir = "agent"
                socket_path = "agent.sock"
                server_address = "127.0.0.1"
                server_port = {port}
                log_level = "WARN"
                experimental {{ sync_interval = "500ms" }}
            }}
            plugins {{
                NodeAttestor "join_token" {{ plugin_data {{}} }}
                KeyManager "disk" {{ plugin_data {{ directory = "agent" }} }}
                WorkloadAttestor "unix" {{ plugin_data {{ discover_workload_path = true, workload_size_limit = -1 }} }}
            }}"#
        );
        Self { bundle_endpoint, ..Self::with_configs(domain, &server, &agent).await }
    }

    /// The configs must name `server.sock`, `agent.sock` and `bootstrap.pem` in the working directory.
    pub(crate) async fn with_configs(domain: &'static str, server: &str, agent: &str) -> Self {
        let (folder, programs) =
            (TempDir::new().unwrap(), TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let mut spire =
            Self { domain, bundle_endpoint: free_address(), server: None, agent: None, folder, programs };
        for (name, text) in [("server.conf", server), ("agent.conf", agent), ("policy.rego", POLICY)] {
            fs::write(spire.path(name), text).unwrap();
        }
        spire.start_server().await;
        spire.write_bundle("bootstrap.pem");
        let token = spire.json(&["token", "generate", "-spiffeID", &spire.id("/node")]);
        spire.run_agent(&["-joinToken", token["value"].as_str().unwrap()]).await;
        spire
    }

    pub(crate) async fn start_server(&mut self) {
        self.server =
            Some(Process::start(self.program("spire-server").args(["run", "-config", "server.conf"])));
        self.wait_for_health("server").await;
    }

    pub(crate) async fn run_agent(&mut self, flags: &[&str]) {
        let mut agent = self.program("spire-agent");
        self.agent = Some(Process::start(agent.args(["run", "-config", "agent.conf"]).args(flags)));
        self.wait_for_health("agent").await;
    }

    pub(crate) fn id(&self, path: &str) -> String {
        format!("spiffe://{}{path}", self.domain)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("unix://{}", self.path("agent.sock").display())
    }

    /// A command of `spire-server` for this server.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program("spire-server");
        command.args(arguments).arg("-socketPath").arg(self.path("server.sock"));
        command
    }

    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        succeeds(self.command(arguments).args(["-output", "json"])).parse().unwrap()
    }

    /// Writes the present roots to a PEM file.
    pub(crate) fn write_bundle(&self, name: &str) -> PathBuf {
        fs::write(self.path(name), succeeds(&mut self.command(&["bundle", "show"]))).unwrap();
        self.path(name)
    }

    /// The command that gives the ID with `path` to `program`.
    pub(crate) fn entry(&self, path: &str, program: &Path) -> Command {
        let mut command =
            self.command(&["entry", "create", "-parentID", &self.id("/node"), "-output", "json"]);
        let selector = format!("unix:path:{}", program.canonicalize().unwrap().display());
        command.args(["-spiffeID", &self.id(path), "-selector", &selector]);
        command
    }

    /// Gives the ID of the entry.
    pub(crate) fn register(&self, path: &str, program: &Path, flags: &[&str]) -> String {
        let created: Value = succeeds(self.entry(path, program).args(flags)).parse().unwrap();
        created["results"][0]["entry"]["id"].as_str().unwrap().to_owned()
    }

    /// Another path to one of our programs, which so is a workload of its own.
    pub(crate) fn workload(&self, name: &str, program: &str) -> PathBuf {
        let path = self.programs.path().join(name);
        fs::hard_link(Process::binary(program).get_program(), &path).unwrap();
        path
    }

    /// Writes a config for the agent `name`, with `sections` beside its identity and policy.
    pub(crate) fn config(&self, name: &str, mut sections: Value) -> PathBuf {
        sections["agent"]["name"] = name.into();
        sections["agent"]["trust_domain"] = self.domain.into();
        for (section, key, default) in [
            ("identity", "spiffe_endpoint", json!(self.endpoint())),
            ("authorization", "policy_files", json!(["policy.rego"])),
            ("server", "host", json!("127.0.0.1")),
            ("server", "port", json!(0)),
        ] {
            if sections[section][key].is_null() {
                sections[section][key] = default;
            }
        }
        let path = self.path(&format!("{name}.json"));
        fs::write(&path, sections.to_string()).unwrap();
        path
    }

    /// Registers and starts the reference agent as `/agent/NAME`. `flags` are for its entry.
    pub(crate) async fn reference_agent(
        &self,
        name: &str,
        sections: Value,
        flags: &[&str],
    ) -> (Server, String) {
        let program = self.workload(name, "reference-agent");
        let entry = self.register(&format!("/agent/{name}"), &program, flags);
        (Server::start(Command::new(program).env_clear().arg(self.config(name, sections))).await, entry)
    }

    /// Registers the test's own process as `/agent/NAME`.
    pub(crate) fn client(&self, name: &str, sections: Value, flags: &[&str]) -> Config {
        self.register(&format!("/agent/{name}"), &env::current_exe().unwrap(), flags);
        Config::from_file(self.config(name, sections)).unwrap()
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(Path::new(provided("WEAVE_TEST_SPIRE").get_program()).join(name));
        command.env_clear().current_dir(self.folder.path());
        command
    }

    async fn wait_for_health(&self, role: &str) {
        let mut check = self.program(&format!("spire-{role}"));
        check.args(["healthcheck", "-socketPath"]).arg(self.path(&format!("{role}.sock")));
        until(|| check.output().unwrap().status.success()).await;
    }
}
