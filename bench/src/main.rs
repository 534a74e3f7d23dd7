//! What `cargo xtask bench`, `stress` and `soak` run. Every server is a process of its own, on loopback.
//!
//! It needs Linux and two cores: servers get the first, and this program the second.

mod connection;
mod echo;
mod load;
mod measure;
mod postgres;
mod process;
mod site;
mod soak;
mod stress;
mod worker;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use clap::Parser;
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CpuSet, sched_setaffinity},
};
use tokio::runtime::{Builder, Runtime};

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
        #[command(flatten)]
        options: measure::Options,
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
    /// Serve the agent whose tasks call out and take steps. `measure` starts it.
    Worker { config: PathBuf },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Worker { config } => {
            Runtime::new()?.block_on(worker::serve(&config)).map_err(|error| anyhow!("{error:#}"))
        }
        command => Builder::new_current_thread().enable_all().build()?.block_on(drive(command)),
    }
}

async fn drive(command: Command) -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let mut cores = CpuSet::new();
    cores.set(LOAD_CORE);
    sched_setaffinity(None, &cores)?;

    let site = site::Site::new()?;
    match command {
        Command::Worker { .. } => Ok(()),
        Command::Measure { parts, options } => measure::run(&site, &or_all(parts), &options).await,
        Command::Stress { trials } => stress::run(&site, &or_all(trials)).await,
        Command::Soak { minutes } => soak::run(&site, Duration::from_secs(minutes * 60)).await,
    }
}

fn or_all<T: clap::ValueEnum>(chosen: Vec<T>) -> Vec<T> {
    if chosen.is_empty() { T::value_variants().to_vec() } else { chosen }
}
