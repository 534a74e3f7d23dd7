//! The command line of `cargo xtask`.

use clap::Parser;
use xtask::{codegen, layers, workspace_root};

/// Repository chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Regenerate the checked-in Rust code for the files in proto/.
    Codegen,
    /// Check that each crate depends only on the layers below it.
    Layers,
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Codegen => codegen::run(workspace_root()),
        Command::Layers => layers::run(workspace_root()),
    }
}
