//! `weave discover`.

use weave::hub::{Instance, ListedAgent, Liveness, Query};

use crate::{
    config::ConfigFile, deadline::Timeout, escape, failure::Failure, output::Output, status::Status,
};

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
    /// Only agents in this health
    #[arg(long)]
    health: Vec<Health>,
    /// Show each capability's JSON Schemas
    #[arg(long)]
    schemas: bool,
    /// List at most this many agents
    #[arg(long, value_name = "COUNT", default_value = "1000", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    timeout: Timeout,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Health {
    Healthy,
    Degraded,
    Down,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let deadline = args.timeout.start();
    let hub = deadline.identified(config.load_or_dev()?.hub_client()).await?;
    let limit = args.limit as usize;
    let mut agents = deadline.bound(hub.discover_up_to(&args.query(), limit.saturating_add(1))).await?;
    if agents.len() > limit {
        agents.truncate(limit);
        crate::output::note(format_args!("warning: more agents fit than {limit}; raise --limit"));
    }
    if agents.is_empty() {
        out.line("no agent fits")?;
    }
    agents.iter().try_for_each(|agent| show(agent, out))?;
    out.json(&agents)?;
    Ok(Status::Done)
}

impl Args {
    fn query(&self) -> Query {
        let query = Query::default().include_schemas(self.schemas);
        let query = self.tag.iter().fold(query, Query::tag);
        let query = self.capability.iter().fold(query, Query::capability);
        let query = self.agent.iter().fold(query, Query::agent);
        self.health.iter().fold(query, |query, health| {
            query.health(match health {
                Health::Healthy => Liveness::Healthy,
                Health::Degraded => Liveness::Degraded,
                Health::Down => Liveness::Down,
            })
        })
    }
}

fn show(agent: &ListedAgent, out: &mut Output) -> Result<(), Failure> {
    // The agent's health is that of its best instance, which must not pass for that of all.
    let address = |instance: &Instance| match instance.health {
        health if health == agent.health => instance.address.to_string(),
        health => format!("{} ({health})", instance.address),
    };
    let addresses: Vec<_> = agent.instances.iter().map(address).collect();
    out.line(format_args!("{}  {}  {}", agent.id, agent.health, addresses.join(", ")))?;
    for capability in &agent.capabilities {
        let summary =
            format!("{:16} [{}] {}", capability.name, capability.tags.join(", "), capability.description);
        out.line(format_args!("  {}", escape::inline(summary.trim_end())))?;
        for (label, schema) in [("input", &capability.input_schema), ("output", &capability.output_schema)] {
            schema.iter().try_for_each(|schema| out.line(format_args!("    {label}: {schema}")))?;
        }
    }
    Ok(())
}
