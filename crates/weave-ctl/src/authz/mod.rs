//! `weave authz`.

mod arguments;
mod candidate;
mod cases;
mod check;
mod explain;
mod log;
mod replay;
mod report;

pub(crate) use self::log::named_logs;
use crate::{config::ConfigFile, failure::Failure, output::Output, status::Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Ask policy about one call, without making it, and show which rule decides
    Check(check::Args),
    /// Say why a decision in the audit log was made
    Explain(explain::Args),
    /// Run tables of cases against a policy
    Test(cases::Args),
    /// List the decisions in an audit log that another policy would change
    Replay(replay::Args),
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let config = config.load_if_given()?;
    let config = config.as_ref();
    match command {
        Command::Check(args) => check::run(args, config, out).await,
        Command::Explain(args) => explain::run(&args, config, out).await,
        Command::Test(args) => cases::run(&args, config, out).await,
        Command::Replay(args) => replay::run(&args, config, out).await,
    }
}
