//! The figures of docs/performance.md. Speed drifts on a shared machine, so what is compared takes turns.

mod chart;
mod echo;
mod egress;
mod features;
mod gateway;
mod growth;
mod hop;
mod large_data;
mod large_policy;
mod long_tasks;
mod replicas;
mod start;
mod steps;

use std::path::PathBuf;

use anyhow::Result;

use crate::site::Site;

/// How a run differs from the one that the manual's figures come from.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// How often each server takes its turn.
    #[arg(long, default_value = "5")]
    rounds: usize,
    /// In a table of servers, only the first and those whose name holds this.
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// What each message starts with. It must need no escape in JSON.
    #[arg(long, default_value = "hello")]
    text: String,
    /// A policy in place of bench/policy.rego. It must deny the text `forbidden`.
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Also draw the cost of an echo, as SVG.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Part {
    Echo,
    Bindings,
    Hop,
    Tasks,
    Handshake,
    Start,
    Streams,
    Events,
    LongTasks,
    LargeData,
    Disk,
    Decisions,
    ManyRules,
    DataFile,
    Memory,
    Sidecar,
    Replicas,
    Steps,
    Features,
    Gateway,
    Egress,
}

pub(crate) async fn run(site: &Site, parts: &[Part], options: &Options) -> Result<()> {
    if let Some(policy) = &options.policy {
        std::fs::copy(policy, site.path("policy.rego"))?;
    }
    let rounds = options.rounds;
    for part in parts {
        match part {
            Part::Echo => echo::against_peers(site, options).await?,
            Part::Bindings => echo::by_binding(site, options).await?,
            Part::Hop => hop::run(site, rounds).await?,
            Part::Tasks => echo::longer_tasks(site, options).await?,
            Part::Handshake => start::handshake(site, rounds).await?,
            Part::Start => start::to_ready(site).await?,
            Part::Streams => growth::streams(site).await?,
            Part::Events => growth::events(site, rounds).await?,
            Part::LongTasks => long_tasks::run(site).await?,
            Part::Decisions => growth::decisions(site, rounds).await?,
            Part::Memory => growth::memory(site).await?,
            Part::Sidecar => growth::sidecar(site).await?,
            Part::Replicas => replicas::run(site, rounds).await?,
            Part::Steps => steps::run(site, rounds).await?,
            Part::Features => features::run(site).await?,
            Part::Gateway => gateway::run(site, rounds).await?,
            Part::Egress => egress::run(site, options).await?,
            Part::LargeData => large_data::memory(site).await?,
            Part::Disk => large_data::disk(site).await?,
            Part::ManyRules => large_policy::rules(site, rounds).await?,
            Part::DataFile => large_policy::data_file(site).await?,
        }
        println!();
    }
    Ok(())
}
