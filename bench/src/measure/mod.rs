//! The figures of docs/performance.md. Speed drifts on a shared machine, so what is compared takes turns.

mod chart;
mod echo;
mod growth;
mod hop;
mod replicas;
mod start;

use std::path::Path;

use anyhow::Result;

use crate::site::Site;

const ROUNDS: usize = 5;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Part {
    Echo,
    Bindings,
    Hop,
    Handshake,
    Start,
    Streams,
    Events,
    Decisions,
    Memory,
    Replicas,
}

pub(crate) async fn run(site: &Site, parts: &[Part], chart: Option<&Path>) -> Result<()> {
    for part in parts {
        match part {
            Part::Echo => echo::against_peers(site, chart).await?,
            Part::Bindings => echo::by_binding(site).await?,
            Part::Hop => hop::run(site).await?,
            Part::Handshake => start::handshake(site).await?,
            Part::Start => start::to_ready(site).await?,
            Part::Streams => growth::streams(site).await?,
            Part::Events => growth::events(site).await?,
            Part::Decisions => growth::decisions(site).await?,
            Part::Memory => growth::memory(site).await?,
            Part::Replicas => replicas::run(site).await?,
        }
        println!();
    }
    Ok(())
}
