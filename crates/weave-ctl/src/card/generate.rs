//! `weave card generate`.

use std::{fs, path::PathBuf};

use weave::agent::sign_card;

use crate::{
    config::{self, ConfigFile},
    deadline::Timeout,
    failure::{Failure, Kind},
    output::{Output, note, to_json},
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent's config [default: that of --config]
    #[arg(value_name = "CONFIG")]
    file: Option<PathBuf>,
    /// Write the card to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sign it with the config's SVID; the signature lasts until that expires
    #[arg(long)]
    sign: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(super) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let config = args.file.as_deref().map_or_else(|| config.load(), config::load)?;
    let mut card = config.card();
    if card.skills.is_empty() {
        note("warning: the card has no skills, since the config declares none under agent.capabilities");
    }
    if args.sign {
        let outbound = args.timeout.start().outbound(&config).await?;
        card = sign_card(card, outbound.identity()).map_err(|error| Failure::of(Kind::NoIdentity, &error))?;
    }
    match &args.output {
        Some(path) => fs::write(path, to_json(&card)? + "\n").map_err(|error| {
            Failure::new(Kind::Usage, format!("cannot write {}", path.display())).because(&error)
        })?,
        None => out.data(&card)?,
    }
    out.json(&card).map(|()| Status::Done)
}
