//! What `cargo xtask bench`, `stress` and `soak` run. Every server is a process of its own, on loopback.
//!
//! It needs Linux and two cores: servers get the first, and this program the second.

mod connection;
mod echo;
mod load;
mod measure;
mod process;
mod site;
mod soak;
mod stress;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Parser;
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CpuSet, sched_setaffinity},
};

const SERVER_CORE: usize = 0;
const LOAD_CORE: usize = 1;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Measure Weave and its peers.
    Measure {
        /// Only these parts.
        parts: Vec<measure::Part>,
        /// Also draw the cost of an echo, as SVG.
        #[arg(long, value_name = "FILE")]
        chart: Option<PathBuf>,
    },
    /// Try to break an agent.
    Stress {
        /// Only these trials.
        trials: Vec<stress::Trial>,
    },
    /// Keep a fleet busy while everything around it restarts.
    Soak {
        #[arg(long, default_value = "30")]
        minutes: u64,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let mut cores = CpuSet::new();
    cores.set(LOAD_CORE);
    sched_setaffinity(None, &cores)?;

    let site = site::Site::new()?;
    match Command::parse() {
        Command::Measure { parts, chart } => measure::run(&site, &or_all(parts), chart.as_deref()).await,
        Command::Stress { trials } => stress::run(&site, &or_all(trials)).await,
        Command::Soak { minutes } => soak::run(&site, Duration::from_secs(minutes * 60)).await,
    }
}

fn or_all<T: clap::ValueEnum>(chosen: Vec<T>) -> Vec<T> {
    if chosen.is_empty() { T::value_variants().to_vec() } else { chosen }
}
