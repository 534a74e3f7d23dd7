//! `weave identity`.

use std::collections::BTreeMap;

use serde_json::json;
use weave::SetupError;

use crate::{config::ConfigFile, deadline::Timeout, failure::Failure, output::Output, status::Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the config's SVID and the trust bundles that come with it
    Show(Timeout),
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let Command::Show(timeout) = command;
    let identity = timeout.start().identified(config.load_or_dev()?.identity()).await?;
    let svid = identity.svid().map_err(SetupError::from)?;
    let expires_at = weave::a2a::Timestamp::from(svid.expires_at());
    let seconds = expires_at.remaining().as_secs();
    let bundles = identity.bundles();
    let roots: BTreeMap<_, _> =
        bundles.domains().map(|domain| (domain, bundles.roots(domain).len())).collect();

    out.field("spiffe id", svid.id())?;
    out.field("expires", format_args!("{expires_at}, in {}", roughly(seconds)))?;
    out.field("algorithm", svid.jws_algorithm())?;
    out.field("chain", format_args!("{} certificate(s)", svid.chain().len()))?;
    for (domain, count) in &roots {
        out.field("bundle", format_args!("{domain}, {count} root(s)"))?;
    }
    out.json(&json!({
        "spiffe_id": svid.id(),
        "trust_domain": svid.id().trust_domain(),
        "expires_at": expires_at,
        "expires_in_seconds": seconds,
        "algorithm": svid.jws_algorithm(),
        "chain_length": svid.chain().len(),
        "bundles": roots,
    }))?;
    Ok(Status::Done)
}

fn roughly(seconds: u64) -> String {
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "seconds"));
    format!("{} {unit}", seconds / size)
}
