//! `weave validate`.

use std::path::PathBuf;

use serde_json::json;

use crate::{
    config,
    failure::Failure,
    output::{Output, note},
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The config to check
    file: PathBuf,
}

pub(crate) fn run(args: &Args, out: &mut Output) -> Result<Status, Failure> {
    let config = config::load(&args.file)?;
    let warnings = config.check()?;
    for warning in &warnings {
        note(format_args!("warning: {warning}"));
    }
    out.line(format_args!("{} is valid: {} is {}", args.file.display(), config.name(), config.spiffe_id()))?;
    out.json(&json!({
        "valid": true,
        "name": config.name(),
        "spiffe_id": config.spiffe_id().as_str(),
        "warnings": warnings,
    }))?;
    Ok(Status::Done)
}
