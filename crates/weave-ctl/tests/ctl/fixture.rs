//! A worker in this process, and a planner's config for the binary to call it with.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use weave::{a2a::Extension, agent::RunningAgent, id::SpiffeId, prelude::*};
use weave_dev::DevCa;

pub(crate) const PLANNER: &str = "spiffe://example.org/agent/planner";
pub(crate) const REVIEWER: &str = "spiffe://example.org/agent/reviewer";
pub(crate) const WORKER: &str = "spiffe://example.org/agent/worker";
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// Clears the screen, sets the title, overwrites the line, and clears the screen again by CSI.
pub(crate) const HOSTILE: &str = "a\u{1b}[2J\u{1b}]0;b\u{7}\r\u{9b}2J\u{7f}\u{202e}c\n\td";

const POLICY: &str = r#"package test
default allow := false
allow if input.source_agent.name == "planner"
allow if input.source_agent.name == "reviewer"
deny if {
    input.direction == "inbound"
    input.action == "guarded"
}
deny if input.arguments.secret
reason := "the planner is welcome" if not deny
deny_reason := input.arguments.secret if input.arguments.secret
else := "not for you"
"#;

pub(crate) struct World {
    pub(crate) dir: TempDir,
    pub(crate) ca: DevCa,
    pub(crate) planner: Value,
    pub(crate) worker: RunningAgent,
}

/// An optional extension of the worker's.
pub(crate) struct Stamp;

impl Extension for Stamp {
    const URI: &'static str = "urn:example:stamp";
    type Data = String;
}

pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl World {
    pub(crate) async fn new() -> Self {
        Self::with_store("memory").await
    }

    pub(crate) async fn with_store(store: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let ca = DevCa::new("example.org".parse().unwrap()).unwrap();
        fs::write(dir.path().join("policy.rego"), POLICY).unwrap();
        let mut worker = config(&ca, dir.path(), WORKER);
        worker["server"] = json!({"host": "127.0.0.1", "port": 0});
        worker["tasks"] = json!({"store": store, "operators": [REVIEWER], "payload_readers": [REVIEWER]});
        fs::write(dir.path().join("worker.json"), worker.to_string()).unwrap();
        let agent = Agent::from_file(dir.path().join("worker.json")).unwrap().extension(Stamp);
        let worker = capabilities().into_iter().fold(agent, Agent::capability).start().await.unwrap();
        let mut planner = config(&ca, dir.path(), PLANNER);
        planner["peers"] =
            json!({"worker": {"spiffe_id": WORKER, "address": worker.local_addr().to_string()}});
        Self { dir, ca, planner, worker }
    }

    /// The binary, with the planner's config as it now stands.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = weave(arguments);
        command
            .current_dir(self.dir.path())
            .env("WEAVE_CONFIG", self.write("planner.json", self.planner.to_string()));
        command
    }

    pub(crate) async fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments)).await
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    /// The lines of the decisions.
    pub(crate) fn audit_log(&self, agent: &str) -> String {
        let log = fs::read_to_string(self.dir.path().join(format!("{agent}.jsonl"))).unwrap();
        log.split_inclusive('\n').filter(|line| line.contains(r#""event_type":"AUTH_CHECK""#)).collect()
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in: {}", self.stderr);
        self
    }

    /// Fails unless standard output is exactly one JSON value.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}", self.stdout))
    }
}

pub(crate) fn weave(arguments: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weave"));
    command.args(arguments).env_clear().stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true);
    command
}

pub(crate) async fn run(command: &mut Command) -> Ran {
    finish(command.spawn().unwrap()).await
}

pub(crate) async fn finish(child: tokio::process::Child) -> Ran {
    let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

pub(crate) fn config(ca: &DevCa, dir: &Path, id: &str) -> Value {
    let id: SpiffeId = id.parse().unwrap();
    let name = id.agent_name().unwrap();
    let pem = ca.write_pem(&id, Duration::from_secs(3600), dir).unwrap();
    json!({
        "agent": {"name": name, "trust_domain": "example.org"},
        "identity": {
            "provider": "mtls-static",
            "certificate_path": pem.certificate,
            "private_key_path": pem.private_key,
            "ca_cert_path": pem.ca_cert,
        },
        "authorization": {"policy_files": ["policy.rego"], "audit": {"destination": format!("file:{name}.jsonl")}},
    })
}

fn capabilities() -> Vec<Capability> {
    vec![
        Capability::new("mirror", |_: Context, value: Value| async { Ok(value) }),
        Capability::new("guarded", |_: Context, _: NoInput| async { Ok(()) }),
        Capability::new("echo", |ctx: Context, text: String| async move {
            ctx.progress(text.clone()).await?;
            Ok(text)
        }),
        Capability::new("count", |ctx: Context, _: NoInput| async move {
            ctx.progress("counting").await?;
            for number in 1..=3 {
                ctx.chunk(number.to_string(), number == 3).await?;
            }
            Ok(())
        }),
        Capability::new("fail", |_: Context, why: String| async { Err::<(), _>(Error::failed(why)) }),
        Capability::new("reject", |_: Context, why: String| async { Err::<(), _>(Error::rejected(why)) }),
        Capability::new("greet", |ctx: Context, _: NoInput| async move {
            Ok(format!("Hello, {}", ctx.ask("Who is there?").await?.text()))
        }),
        Capability::new("deploy", |ctx: Context, action: Value| async move {
            let approval = weave::agent::Approval::of(&action).title(HOSTILE);
            let approval = approval.quorum(action["quorum"].as_u64().unwrap_or(1).try_into()?);
            Ok(json!(ctx.approval(approval.approvers("spiffe://example.org/agent/*")).await?))
        }),
        Capability::new("hang", |ctx: Context, _: NoInput| async move {
            ctx.chunk(format!("{}\n", ctx.task_id()), false).await?;
            std::future::pending::<Result<()>>().await
        }),
    ]
}

/// A zombie does not run: an orphan that has ended stays one wherever nothing reaps it.
pub(crate) fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
