//! `weave mcp`: other agents' capabilities, for an MCP client on standard input and output.

use std::time::Duration;

use weave::{agent::Search, ai::McpGateway};

use crate::{
    config::ConfigFile,
    deadline::{Deadline, seconds},
    failure::{Failure, Kind},
    output::Output,
    signal::stop_signal,
    status::Status,
};

const IDENTITY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only capabilities with this tag; each filter may be repeated, and `*` stands for any text
    #[arg(long)]
    tag: Vec<String>,
    /// Only capabilities with this name
    #[arg(long, value_name = "NAME")]
    capability: Vec<String>,
    /// Only this agent, by name or SPIFFE ID
    #[arg(long)]
    agent: Vec<String>,
    /// Give up on a call after this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    timeout: Duration,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &Output) -> Result<Status, Failure> {
    let outbound = Deadline::after(IDENTITY_TIMEOUT).outbound(&config.load_or_dev()?).await?;
    let search = args.tag.iter().fold(Search::default(), Search::tag);
    let search = args.capability.iter().fold(search, Search::capability);
    let search = args.agent.iter().fold(search, Search::agent);
    let gateway = McpGateway::new(outbound).search(search).call_timeout(args.timeout);
    let (stop, output) = (stop_signal()?, tokio::fs::File::from_std(out.for_a_protocol()?));
    tokio::select! {
        served = gateway.serve(tokio::io::stdin(), output) => served.map_err(|error| Failure::of(Kind::Usage, &error))?,
        () = stop => {}
    }
    Ok(Status::Done)
}
