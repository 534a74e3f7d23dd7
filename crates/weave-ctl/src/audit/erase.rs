//! `weave audit erase`.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use weave::{
    authz::{EraseError, Erasure},
    id::SpiffeId,
};

use crate::{
    config::ConfigFile,
    deadline::Timeout,
    failure::{Failure, Kind},
    output::Output,
    person,
    status::Status,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("whose").args(["tasks", "origin"]).multiple(true).required(true))]
pub(crate) struct Args {
    /// Earlier files of the same agent, to erase from as well as from the config's log
    #[arg(value_name = "ARCHIVE")]
    archives: Vec<PathBuf>,
    /// Erase this task's payloads; may be repeated
    #[arg(long = "task", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    tasks: Vec<String>,
    /// Erase those of all that was done for this SPIFFE ID or user:ISSUER/SUBJECT
    #[arg(long, value_name = "ID", value_parser = person::id)]
    origin: Option<SpiffeId>,
    #[command(flatten)]
    timeout: Timeout,
}

pub(super) async fn run(args: Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let config = config.load()?;
    // Opening would make one, and a mistaken config would then report that all is erased.
    if let Some(path) = config.audit_file().filter(|path| args.archives.is_empty() && !path.exists()) {
        let failure = Failure::new(Kind::Usage, format!("there is no audit log at {}", path.display()));
        return Err(
            failure.hint("pass the --config of the agent whose log it is, or name its archived files")
        );
    }
    let log = args.timeout.start().identified(config.signed_audit_log()).await?;
    let what = Erasure::default().tasks(args.tasks).archives(args.archives);
    let erased = log.erase(args.origin.into_iter().fold(what, Erasure::origin)).await.map_err(failure)?;
    let left = erased.left();
    out.line(format_args!("erased the payloads of {} record(s)", erased.records))?;
    left.iter().try_for_each(|sentence| out.field("not erased", sentence))?;
    let mut result = json!(erased);
    result["left"] = json!(left);
    out.json(&result)?;
    Ok(if left.is_empty() { Status::Done } else { Status::Failed })
}

fn failure(error: EraseError) -> Failure {
    match error {
        EraseError::Foreign { .. } => Failure::of(Kind::Usage, &error).hint("pass that agent's --config"),
        _ => Failure::of(Kind::Internal, &error)
            .hint("mend that and erase again, which finishes what was begun"),
    }
}
