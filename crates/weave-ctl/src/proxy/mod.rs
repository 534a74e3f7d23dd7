//! `weave proxy`: gives a plain client an identity.

mod address;
mod admission;
mod connection;
mod forward;
mod listener;

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use weave::a2a::Server;

use self::{address::Address, connection::Proxy, forward::Forward, listener::Listener};
use crate::{
    config::ConfigFile,
    deadline::Deadline,
    failure::{Failure, Kind},
    output::{Output, note},
    status::Status,
    target::Target,
};

/// Further clients wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 512;
const MAX_BODY_BYTES: usize = 16 << 20;
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(30);
const DRAIN_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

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
    /// Also serve AgentVault's dialect
    #[arg(long)]
    agentvault: bool,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let client = args.target.client(config, Deadline::after(IDENTITY_TIMEOUT)).await?;
    let server = Server::new(Forward(client))
        .custom_methods(weave::agent::OWN_METHODS)
        .max_body_bytes(MAX_BODY_BYTES)
        .v0_3_card(args.v0_3_card)
        .agentvault(args.agentvault);

    // Before the socket exists, so that no signal leaves it behind.
    let stop = stop_signal()?;
    let listener = Listener::bind(&args.listen).await.map_err(|error| {
        Failure::new(Kind::Usage, format!("cannot listen on {}", args.listen))
            .because(&error)
            .hint("choose a port or a path that is free")
    })?;
    let url = listener.address().to_string();
    out.line(format_args!("listening on {url}"))?;
    out.json(&json!({"url": url}))?;

    let proxy = Arc::new(Proxy { server, port: listener.address().port(), drain: CancellationToken::new() });
    let mut connections = JoinSet::new();
    tokio::select! {
        () = stop => {}
        () = accept(listener, &proxy, &mut connections) => {}
    }
    proxy.drain.cancel();
    // A stream may never end. Its task goes on at the agent.
    timeout(DRAIN_TIME, connections.join_all()).await.ok();
    Ok(Status::Done)
}

async fn accept(listener: Listener, proxy: &Arc<Proxy>, connections: &mut JoinSet<()>) {
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok(stream) => drop(connections.spawn(proxy.clone().serve(stream))),
                Err(error) => {
                    note(format_args!("warning: cannot accept a connection: {error}"));
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::of(Kind::Internal, &error));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
