//! The command line of `cargo xtask`.

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use xtask::{
    alone, bench, bench_scale, codegen, deny, distribution, fuzz, interop, layers, model, opa, workspace_root,
};

/// Repository chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Check that each crate builds by itself, with no features and with all.
    Alone,
    /// Measure Weave against the official SDKs and bare hyper. It takes about fifteen minutes, on Linux with two cores.
    Bench(Passed),
    /// Flood, stall and starve an agent on loopback.
    Stress(Passed),
    /// Keep two agents busy for half an hour while everything around them restarts.
    Soak(Passed),
    /// Measure waiting approvals, a million stored tasks and discovery, on SQLite. It takes minutes, and 3 GiB of disk.
    BenchScale {
        /// Run only this part.
        #[arg(value_parser = ["waiting", "queries", "discovery"])]
        part: Option<String>,
    },
    /// Regenerate the checked-in Rust code for the files in proto/.
    Codegen,
    /// Check the dependencies' licences and sources, and that none is banned.
    Deny,
    /// Install `weave` from the last commit and from packages, and build a new project on it.
    Distribution,
    /// Fuzz the parsers. It needs a C++ compiler.
    Fuzz {
        /// Only these, by their folders in fuzz/inputs.
        targets: Vec<String>,
        /// For each target.
        #[arg(long, default_value = "600")]
        seconds: u32,
    },
    /// Install outside programs, check the scripts and run the tests that need them.
    Interop {
        /// Run only the tests whose names contain this.
        filter: Option<String>,
    },
    /// Check that each crate depends only on the layers below it.
    Layers,
    /// Try text, streaming and typed output on a real model, under llama-server.
    Model {
        /// A GGUF file of a model that follows instructions.
        file: PathBuf,
    },
    /// Compare the embedded Rego engine with OPA, on generated policies and inputs.
    Opa {
        #[arg(long, default_value = "100000")]
        decisions: u32,
        #[arg(long, default_value = "2")]
        seed: u32,
    },
    /// Build the SPIRE that the interop tests use, and print its folder. It needs Go.
    Spire,
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Passed {
    /// Which parts, and how; `--help` lists them.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Alone => alone::run(workspace_root()),
        Command::Bench(passed) => bench::run(workspace_root(), "measure", &passed.arguments),
        Command::Stress(passed) => bench::run(workspace_root(), "stress", &passed.arguments),
        Command::Soak(passed) => bench::run(workspace_root(), "soak", &passed.arguments),
        Command::BenchScale { part } => bench_scale::run(part.as_deref()),
        Command::Codegen => codegen::run(workspace_root()),
        Command::Deny => deny::run(workspace_root()),
        Command::Distribution => distribution::run(workspace_root()),
        Command::Fuzz { targets, seconds } => fuzz::run(workspace_root(), &targets, seconds),
        Command::Interop { filter } => interop::run(workspace_root(), filter.as_deref()),
        Command::Layers => layers::run(workspace_root()),
        Command::Model { file } => model::run(workspace_root(), &file),
        Command::Spire => interop::build_spire(workspace_root()),
        Command::Opa { decisions, seed } => opa::run(workspace_root(), decisions, seed),
    };
    // The cause is in the message or the output above it; a backtrace would bury both.
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
