//! What the demo's child processes do.

use std::{env, io, path::Path, process::Stdio};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};
use weave::prelude::*;

use super::handoff;
use crate::{
    call,
    config::ConfigFile,
    failure::{Failure, Kind},
    output::Output,
    status::Status,
};

pub(crate) const ROLE_COMMAND: &str = "demo-role";

#[derive(clap::Subcommand)]
pub(crate) enum Role {
    /// Serves, and logs as JSON on standard error.
    Worker,
    /// The same as `weave call`.
    Call(call::Args),
    /// Serves `summarize` to handoffs, and logs as the worker does.
    Executor,
    /// Hands a text off to be summarized.
    Ask { executor: String, text: String },
}

impl Role {
    /// Plays the role until standard input closes, as it does however the parent ends.
    pub(crate) async fn play(self, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
        let playing = async {
            match self {
                Self::Worker => serve(config, worker()).await,
                Self::Executor => serve(config, vec![handoff::summarize()]).await,
                Self::Ask { executor, text } => handoff::ask(&executor, &text, config, out).await,
                Self::Call(args) => call::run(&args, config, out).await,
            }
        };
        let (mut stdin, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            outcome = playing => outcome,
            _ = tokio::io::copy(&mut stdin, &mut nowhere) => Ok(Status::Done),
        }
    }
}

/// Starts this program in a role. The child lives no longer than its `stdin`, which the caller must keep.
pub(super) fn spawn(config: &Path, workload_api: &str, arguments: &[&str]) -> io::Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    for (name, _) in env::vars_os() {
        // Overrides are read whatever their case.
        let upper = name.to_ascii_uppercase();
        if upper.as_encoded_bytes().starts_with(b"WEAVE_") || upper == "A2A_VALIDATION_MODE" {
            command.env_remove(name);
        }
    }
    command
        .env("SPIFFE_ENDPOINT_SOCKET", workload_api)
        .args(["--json", ROLE_COMMAND, "--config"])
        .arg(config)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Ctrl-C reaches the parent alone, which then clears up.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
}

#[derive(Deserialize, JsonSchema)]
struct Terms {
    a: i64,
    b: i64,
}

#[derive(Serialize, JsonSchema)]
struct Total {
    sum: i64,
}

fn worker() -> Vec<Capability> {
    vec![
        Capability::new("add", |_: Context, Terms { a, b }| async move {
            Ok(Total { sum: a.checked_add(b).ok_or_else(|| Error::failed("the sum is too large"))? })
        }),
        Capability::new("echo", |_: Context, value: serde_json::Value| async { Ok(value) }),
        Capability::new("wipe", |_: Context, _: NoInput| async { Ok("there is nothing to wipe") }),
    ]
}

async fn serve(config: &ConfigFile, capabilities: Vec<Capability>) -> Result<Status, Failure> {
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .init();
    let agent = capabilities.into_iter().fold(Agent::from_config(config.load()?), Agent::capability);
    let _running = agent.start().await.map_err(|error| Failure::of(Kind::Internal, &error))?;
    std::future::pending().await
}
