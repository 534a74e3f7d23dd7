use std::{env, fs, path::PathBuf, process::Command, sync::Arc, thread, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;
use weave::{
    ConfigError,
    agent::Outbound,
    authz::{AuditLog, Direction, PolicyInput},
    prelude::*,
};
use weave_dev::{DevCa, ManualProvider};

pub(crate) const MINIMAL: &str = "agent: {name: worker, trust_domain: example.org}\n";
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
const CASE_VARIABLE: &str = "SDK_TEST_CASE";

/// A directory for config files, and a CA for example.org.
pub(crate) struct Site {
    directory: TempDir,
    pub(crate) ca: DevCa,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), ca: DevCa::new("example.org".parse().unwrap()).unwrap() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub(crate) fn load(&self, yaml: &str) -> Result<Config, ConfigError> {
        Config::from_file(self.write("weave.yaml", yaml))
    }

    /// Why a minimal config with `sections` added fails to load or to pass its check.
    pub(crate) fn refusal(&self, sections: &str) -> ConfigError {
        let text =
            if sections.starts_with("agent:") { sections.into() } else { format!("{MINIMAL}{sections}") };
        self.load(&text).and_then(|config| config.check()).expect_err(sections)
    }

    /// The settings of an agent with PEM files that listens on loopback and allows everyone.
    pub(crate) fn settings(&self, name: &str) -> Value {
        let files = self.ca.write_pem(&id(name), HOUR, self.directory.path()).unwrap();
        json!({
            "agent": {"name": name, "trust_domain": "example.org", "data_dir": self.path(name)},
            "identity": {
                "provider": "mtls-static",
                "certificate_path": files.certificate,
                "private_key_path": files.private_key,
                "ca_cert_path": files.ca_cert,
            },
            "authorization": {"rules": [{"callers": ["spiffe://*/**"]}]},
            "server": {"host": "localhost", "port": 0},
        })
    }

    pub(crate) fn provider(&self, name: &str) -> Arc<ManualProvider> {
        Arc::new(self.ca.identity(&id(name)).unwrap().1)
    }

    /// A client named `name` that knows `callee` as the peer `worker`.
    pub(crate) async fn client(&self, name: &str, callee: &RunningAgent) -> Outbound {
        let mut settings = self.settings(name);
        settings["peers"] = json!({"worker": {"address": callee.local_addr()}});
        Config::from_value(settings).unwrap().outbound().await.unwrap()
    }

    /// The records of decisions.
    pub(crate) fn audit_records(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(name)).unwrap();
        let decisions = text.lines().filter(|line| line.contains(r#""event_type":"AUTH_CHECK""#));
        decisions.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub(crate) fn id(name: &str) -> SpiffeId {
    format!("spiffe://example.org/agent/{name}").parse().unwrap()
}

pub(crate) fn echo() -> Capability {
    Capability::new("echo", |_, text: String| async move { Ok(text) })
}

pub(crate) fn inbound(config: &Config, caller: SpiffeId) -> PolicyInput {
    config.roster().input(Direction::Inbound, caller, config.spiffe_id().clone(), "SendMessage")
}

pub(crate) async fn allows(config: &Config, caller: &str) -> bool {
    let enforcer = config.enforcer_with(AuditLog::off()).unwrap();
    enforcer.check(&inbound(config, id(caller)), AuditLevel::Info).await.is_ok()
}

/// The case that this process was started for by [`this_test_again`], if it was.
pub(crate) fn own_case() -> Option<String> {
    env::var(CASE_VARIABLE).ok()
}

/// A command that runs the current test in a process of its own.
pub(crate) fn this_test_again(case: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env(CASE_VARIABLE, case);
    command
}

/// Runs `body` with `variables` set. That takes another process, as threads share one environment.
pub(crate) fn with_environment(variables: &[(&str, &str)], body: impl FnOnce()) {
    let case = format!("{variables:?}");
    match own_case() {
        Some(own) if own == case => body(),
        Some(_) => {}
        None => {
            let output = this_test_again(&case).envs(variables.iter().copied()).output().unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(report.contains("1 passed"), "{case}: {report}");
        }
    }
}
