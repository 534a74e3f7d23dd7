//! Repository chores, run as `cargo xtask COMMAND`. Each command is one module.

pub mod alone;
pub mod bench;
pub mod bench_scale;
pub mod codegen;
pub mod cycles;
pub mod deny;
pub mod distribution;
pub mod fuzz;
pub mod install;
pub mod interop;
pub mod layers;
pub mod model;
pub mod opa;
mod process;

use std::path::Path;

use anyhow::Result;
use cargo_metadata::{MetadataCommand, Package};

/// The root of the workspace.
pub fn workspace_root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// The crates that users depend on or install.
fn published(root: &Path) -> Result<Vec<Package>> {
    let metadata = MetadataCommand::new().manifest_path(root.join("Cargo.toml")).no_deps().exec()?;
    Ok(metadata.packages.into_iter().filter(|package| package.publish.is_none()).collect())
}
