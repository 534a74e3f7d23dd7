//! `weave proxy`: gives a plain client an identity.

mod address;
mod socket_file;

use std::time::Duration;

use serde_json::json;
use weave::agent::Proxy;

use self::address::Address;
use crate::{
    config::ConfigFile,
    deadline::Deadline,
    failure::{Failure, Kind},
    output::Output,
    signal::stop_signal,
    status::Status,
    target::{BindingName, Target},
};

const IDENTITY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A loopback address such as 127.0.0.1:8080, or a Unix socket as unix:PATH
    #[arg(long, value_name = "ADDRESS")]
    listen: Address,
    #[command(flatten)]
    target: Target,
    /// Add to the card the members that A2A 0.3 clients need
    #[arg(long = "v0-3-card")]
    v0_3_card: bool,
    /// The bindings to list on the card, in order. All are served. Clients that find gRPC by the card need `grpc`
    /// here, and Google ADK refuses a card that has it [default: jsonrpc,rest,jsonrpc-0.3]
    #[arg(long, value_name = "BINDINGS", value_delimiter = ',')]
    card_bindings: Vec<BindingName>,
    /// Also serve AgentVault's dialect
    #[arg(long)]
    agentvault: bool,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let client = args.target.client(config, Deadline::after(IDENTITY_TIMEOUT)).await?;
    let mut proxy = Proxy::new(client).v0_3_card(args.v0_3_card).agentvault(args.agentvault);
    if !args.card_bindings.is_empty() {
        proxy = proxy.card_bindings(args.card_bindings.iter().copied().map(Into::into));
    }

    // Before the socket exists, so that no signal leaves it behind.
    let stop = stop_signal()?;
    let (listener, _socket_file) = args.listen.bind().await.map_err(|error| {
        Failure::new(Kind::Usage, format!("cannot listen on {}", args.listen))
            .because(&error)
            .hint("choose a port or a path that is free")
    })?;
    let url = listener.local_addr().map_or_else(|| args.listen.clone(), Address::Loopback).to_string();
    out.line(format_args!("listening on {url}"))?;
    out.json(&json!({"url": url}))?;

    let running = proxy.serve(listener);
    stop.await;
    running.stop().await;
    Ok(Status::Done)
}
