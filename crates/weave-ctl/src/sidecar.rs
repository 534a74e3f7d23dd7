//! `weave sidecar`: puts the guard in front of an A2A agent or an MCP server that knows nothing of it.

use serde_json::json;
use weave::{Agent, RunningAgent, agent::sidecar::SidecarAgent};

use crate::{
    config::ConfigFile,
    failure::{Failure, Kind},
    output::Output,
    serve,
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) async fn run(_: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let config = config.load()?;
    if config.upstream().is_none() && config.upstream_mcp_server().is_none() {
        return Err(Failure::new(Kind::Config, "the config has no `sidecar` section")
            .hint("say where the agent listens, as in `sidecar: {upstream: \"http://127.0.0.1:9999\"}`"));
    }
    config.install_logging();
    let sidecar = Agent::from_config(config).start().await?;
    serve::until_signal(&sidecar, || announce(&sidecar, out)).await
}

fn announce(sidecar: &RunningAgent, out: &mut Output) -> Result<(), Failure> {
    let url = format!("https://{}", sidecar.local_addr());
    let egress_url = sidecar.egress_addr().map(|address| format!("http://{address}"));
    out.line(format_args!("listening on {url}"))?;
    if let Some(egress_url) = &egress_url {
        out.line(format_args!("calls go out through {egress_url}"))?;
    }
    out.json(&json!({"url": url, "egress_url": egress_url}))
}
