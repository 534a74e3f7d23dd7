//! `weave audit`.

mod erase;
mod record;
mod search;
mod verify;

use crate::{config::ConfigFile, failure::Failure, output::Output, status::Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the records of a task, a run, a caller or a time, with who approved what
    Search(search::Args),
    /// Check an audit log's hashes and signatures, and name each edited, removed or reordered record
    Verify(verify::Args),
    /// Erase the arguments and approved actions of tasks or of an origin, so that the log still verifies
    Erase(erase::Args),
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    match command {
        Command::Search(args) => search::run(&args, config, out),
        Command::Verify(args) => verify::run(&args, config, out).await,
        Command::Erase(args) => erase::run(args, config, out).await,
    }
}
