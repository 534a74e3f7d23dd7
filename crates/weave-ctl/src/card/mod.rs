//! `weave card`.

mod generate;
mod show;
mod source;
mod verify;

pub(crate) use self::show::binding_name;
use crate::{config::ConfigFile, failure::Failure, output::Output, status::Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show a card of any A2A version, and whether its agent can be called
    Show(show::Args),
    /// Write the card that a config describes
    Generate(generate::Args),
    /// Check that a card was signed by the expected identity
    Verify(verify::Args),
}

pub(crate) async fn run(command: Command, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    match command {
        Command::Show(args) => show::run(&args, config, out).await,
        Command::Generate(args) => generate::run(&args, config, out).await,
        Command::Verify(args) => verify::run(&args, config, out).await,
    }
}
