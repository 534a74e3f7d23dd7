//! `weave hub agents` and `weave hub standing`.

use std::{collections::BTreeMap, num::NonZeroUsize};

use weave::{
    Config,
    hub::{ListedAgent, Liveness, Query, Standing},
};

use crate::{
    deadline::Timeout,
    escape,
    failure::Failure,
    output::{Output, note},
};

/// One long ID must not push every other row apart.
const WIDEST_COLUMN: usize = 64;

#[derive(clap::Args)]
pub(super) struct Agents {
    /// Only these agents, by name or SPIFFE ID; `*` stands for any run of characters
    #[arg(value_name = "AGENT")]
    agents: Vec<String>,
    /// At most this many agents
    #[arg(long, value_name = "N", default_value = "20000")]
    limit: NonZeroUsize,
    #[command(flatten)]
    timeout: Timeout,
}

#[derive(clap::Args)]
pub(super) struct Standings {
    #[command(flatten)]
    timeout: Timeout,
}

impl Agents {
    pub(super) async fn run(&self, config: &Config, out: &mut Output) -> Result<(), Failure> {
        let (deadline, limit) = (self.timeout.start(), self.limit.get());
        let hub = super::client(config, deadline).await?;
        let query =
            self.agents.iter().fold(Query::default(), Query::agent).include_suspended(true).page_size(500);
        let mut agents = deadline.bound(hub.discover_up_to(&query, limit.saturating_add(1))).await?;
        if agents.len() > limit {
            note(format_args!("showing the first {limit}; raise --limit for more"));
            agents.truncate(limit);
        }
        if agents.is_empty() {
            note("no agent fits");
        }
        let width = agents.iter().map(|agent| agent.id.as_str().len()).max().unwrap_or_default();
        agents.iter().try_for_each(|agent| out.line(row(agent, width.min(WIDEST_COLUMN))))?;
        out.json(&agents)
    }
}

impl Standings {
    pub(super) async fn run(&self, config: &Config, out: &mut Output) -> Result<(), Failure> {
        let deadline = self.timeout.start();
        let hub = super::client(config, deadline).await?;
        let changes = deadline.bound(hub.watch_standing("")).await?.standings;
        let latest: BTreeMap<_, _> = changes.iter().map(|standing| (&standing.subject, standing)).collect();
        let all: Vec<_> = latest.into_values().filter(|standing| !standing.is_empty()).collect();
        all.iter().try_for_each(|standing| out.line(standing_row(standing)))?;
        out.json(&all)
    }
}

pub(super) fn standing_row(standing: &Standing) -> String {
    let summary = if standing.is_empty() { "no standing".to_owned() } else { summary(standing) };
    escape::inline(&format!("{}  {summary}", crate::person::shown(standing.subject.as_str())))
}

/// An agent on one line: its ID, health, instances that are up, version and standing.
fn row(agent: &ListedAgent, width: usize) -> String {
    let ListedAgent { id, health, instances, version, standing, .. } = agent;
    let up = instances.iter().filter(|instance| instance.health != Liveness::Down).count();
    let standing = standing.as_ref().map(summary).unwrap_or_default();
    // The version is the agent's own text, so it is quoted and cannot pass for a standing.
    let version: String = version.chars().take(WIDEST_COLUMN).collect();
    let row =
        format!("{:width$}  {health:8}  {up}/{} up  {version:?}  {standing}", id.as_str(), instances.len());
    escape::inline(row.trim_end())
}

fn summary(standing: &Standing) -> String {
    let granted =
        (!standing.capabilities.is_empty()).then(|| format!("granted {}", standing.capabilities.join(" ")));
    let suspended = standing.suspension.as_ref().map(|suspension| match suspension.reason.as_str() {
        "" => "suspended".to_owned(),
        reason => format!("suspended: {reason}"),
    });
    let parts = [standing.trust.map(|score| format!("trust {score}")), granted, suspended];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
