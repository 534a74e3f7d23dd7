//! `weave hub`: serves the hub, or acts on it as an operator.

mod listing;
mod standing;

use serde_json::json;
use weave::{Agent, Config, hub::HubClient};

use crate::{
    config::ConfigFile,
    deadline::Deadline,
    failure::{Failure, Kind},
    output::{self, Output},
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// With none, it serves the hub that the config describes
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the registered agents with their health and standing, suspended ones too
    Agents(listing::Agents),
    /// List every ID that has a standing, registered or not
    Standing(listing::Standings),
    /// Grant capabilities, which policy reads as `capabilities` when the agent calls
    Grant(standing::Capabilities),
    /// Take granted capabilities away
    Revoke(standing::Capabilities),
    /// Set the score that policy reads as `trust` when the agent calls
    Trust(standing::Trust),
    /// Have every agent refuse calls from, to and on behalf of an ID
    Suspend(standing::Suspend),
    /// Lift a suspension
    Resume(standing::Subject),
}

pub(crate) async fn run(args: Args, config: ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let Some(command) = args.command else { return serve(config.load()?, out).await };
    output::show_warnings();
    let config = &config.for_approver().load_or_dev()?;
    match command {
        Command::Agents(args) => args.run(config, out).await,
        Command::Standing(args) => args.run(config, out).await,
        Command::Grant(args) => args.grant(config, out).await,
        Command::Revoke(args) => args.revoke(config, out).await,
        Command::Trust(args) => args.run(config, out).await,
        Command::Suspend(args) => args.run(config, out).await,
        Command::Resume(subject) => subject.change(config, out, |change| change.resume()).await,
    }?;
    Ok(Status::Done)
}

async fn serve(config: Config, out: &mut Output) -> Result<Status, Failure> {
    if config.hub_server().is_none() {
        return Err(Failure::new(Kind::Config, "the config has no `hub_server` section").hint(
            "name the operators, as in `hub_server: {operators: [\"spiffe://example.org/user/ada\"]}`",
        ));
    }
    config.install_logging();
    let hub = Agent::from_config(config).start().await?;
    let announce = || {
        let url = format!("https://{}", hub.local_addr());
        out.line(format_args!("listening on {url}"))?;
        out.json(&json!({"url": url}))
    };
    crate::serve::until_signal(&hub, announce).await
}

async fn client(config: &Config, deadline: Deadline) -> Result<HubClient, Failure> {
    let hub = deadline.identified(config.hub_client()).await?;
    Ok(hub.with_timeout(deadline.remaining()).with_patience(deadline.remaining()))
}
