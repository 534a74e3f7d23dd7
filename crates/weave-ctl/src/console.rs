//! `weave console`: the operator's web page.

use std::{net::SocketAddr, time::Duration};

use serde_json::json;
use weave::{
    client::plain_http::listening_address,
    hub::{Console, ConsoleError},
};

use crate::{
    config::ConfigFile,
    deadline::Deadline,
    failure::{Failure, Kind},
    output::Output,
    signal::stop_signal,
    status::Status,
};

const IDENTITY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A loopback address; port 0 takes any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let config = config.load_or_dev()?;
    let hub = config.hub_id().ok_or_else(|| {
        Failure::new(Kind::Config, "the config has no `hub` section")
            .hint("say where the hub listens, as in `hub: {address: \"hub.internal:8443\"}`")
    })?;
    let outbound = Deadline::after(IDENTITY_TIMEOUT).outbound(&config).await?;
    let stop = stop_signal()?;
    let console = Console::bind(args.listen, outbound, hub.as_str()).await.map_err(|error| match error {
        ConsoleError::Listen(..) => Failure::of(Kind::Usage, &error).hint("choose a port that is free"),
        _ => Failure::of(Kind::Usage, &error),
    })?;
    out.line(format_args!("console at {}", console.url()))?;
    out.json(&json!({"url": console.url()}))?;
    console.serve(stop).await;
    Ok(Status::Done)
}

/// A wrong address should not have to wait for an identity.
fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    listening_address(text).filter(|address| address.ip().is_loopback()).ok_or(
        "the console acts as the operator, so it listens only on a loopback address such as 127.0.0.1:7070",
    )
}
