//! `weave ping`.

use std::time::Instant;

use serde_json::json;
use weave::{
    a2a::{AgentCard, Timestamp},
    agent::{CallError, Outbound},
    identity::VerifiedPeer,
};

use crate::{
    card, config::ConfigFile, deadline::Timeout, failure::Failure, output::Output, status::Status, target,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A peer's name or a SPIFFE ID
    target: String,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = args.timeout.start();
    let outbound = target::outbound(&args.target, config, deadline).await?;
    let started = Instant::now();
    let (peer, card) = deadline.bound(reach(&outbound, &args.target)).await?;
    let millis = started.elapsed().as_micros() as f64 / 1000.0;

    let id = peer.as_ref().map(|peer| peer.id().as_str());
    let expires_at = peer.as_ref().map(|peer| Timestamp::from(peer.expires_at()));
    let bindings: Vec<_> = card.supported_interfaces.iter().map(card::binding_name).collect();
    out.field("verified", id.unwrap_or("by its HTTPS certificate only: an external peer has no SPIFFE ID"))?;
    expires_at.iter().try_for_each(|time| out.field("expires", time))?;
    out.field("time", format_args!("{millis:.1} ms"))?;
    out.field("bindings", bindings.join(", "))?;
    out.json(&json!({"spiffe_id": id, "expires_at": expires_at, "time_ms": millis, "bindings": bindings}))?;
    Ok(Status::Done)
}

async fn reach(outbound: &Outbound, target: &str) -> Result<(Option<VerifiedPeer>, AgentCard), CallError> {
    let roster = outbound.roster();
    let peer = match roster.external(&roster.resolve(target)?) {
        Some(_) => None,
        None => Some(outbound.ping(target).await?),
    };
    Ok((peer, AgentCard::read(&outbound.card_bytes(target).await?)?))
}
