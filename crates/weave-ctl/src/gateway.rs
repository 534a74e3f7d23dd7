//! `weave gateway`: lets people who have signed in call agents.

use serde_json::json;
use weave::{Agent, RunningAgent, gateway::GatewayAgent};

use crate::{
    config::ConfigFile,
    failure::{Failure, Kind},
    output::Output,
    serve,
    status::Status,
};

pub(crate) async fn run(config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let config = config.load()?;
    if config.gateway().is_none() {
        return Err(Failure::new(Kind::Config, "the config has no `gateway` section").hint(
            "name an issuer, as in `gateway: {issuers: {corp: {url: \"https://login.example.org\", audience: weave}}}`",
        ));
    }
    config.install_logging();
    let gateway = Agent::from_config(config).start().await?;
    serve::until_signal(&gateway, || announce(&gateway, out)).await
}

fn announce(gateway: &RunningAgent, out: &mut Output) -> Result<(), Failure> {
    let url = format!("https://{}", gateway.local_addr());
    let gateway_url = gateway.gateway_url().unwrap_or_default();
    let console_url = format!("{gateway_url}/_console/");
    out.line(format_args!("listening on {url}"))?;
    out.line(format_args!("people call agents at {gateway_url}"))?;
    out.line(format_args!("their console is at {console_url}"))?;
    let listen = gateway.gateway_addr();
    out.json(&json!({"url": url, "gateway_url": gateway_url, "console_url": console_url, "listen": listen}))
}
