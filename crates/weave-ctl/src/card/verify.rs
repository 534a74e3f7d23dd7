//! `weave card verify`.

use serde_json::json;
use weave::{agent::verify_card, id::SpiffeId};

use super::source::{Source, read_file};
use crate::{
    config::ConfigFile,
    deadline::Timeout,
    failure::{Failure, Kind},
    output::Output,
    status::Status,
    target,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A card's file, or a peer's name or SPIFFE ID
    #[arg(value_name = "FILE|TARGET")]
    source: Source,
    /// The SPIFFE ID that must have signed it; needed for a file [default: the target's]
    #[arg(long)]
    id: Option<SpiffeId>,
    #[command(flatten)]
    timeout: Timeout,
}

pub(super) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = args.timeout.start();
    let (card, expected, outbound) = match &args.source {
        Source::File(path) => {
            // The ID inside the card is the signer's own claim, so it is no default.
            let expected = args.id.clone().ok_or_else(|| {
                Failure::new(Kind::Usage, "a file does not prove whose card it should be")
                    .hint("pass --id with the SPIFFE ID that must have signed it")
            })?;
            (read_file(path)?.into(), expected, deadline.outbound(&config.load_or_dev()?).await?)
        }
        Source::Agent(name) => {
            let outbound = target::outbound(name, config, deadline).await?;
            let expected = args.id.clone().map_or_else(|| outbound.roster().resolve(name), Ok)?;
            (deadline.bound(outbound.card_bytes(name)).await?, expected, outbound)
        }
    };
    verify_card(&card, outbound.identity(), &expected)
        .map_err(|error| Failure::of(Kind::Unverified, &error))?;
    out.line(format_args!("the card is signed by {expected}"))?;
    out.json(&json!({"verified": true, "spiffe_id": expected.as_str()})).map(|()| Status::Done)
}
