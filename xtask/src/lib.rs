//! Repository chores, run as `cargo xtask COMMAND`. Each command is one module.

pub mod bench;
pub mod bench_scale;
pub mod codegen;
pub mod deny;
pub mod fuzz;
pub mod install;
pub mod interop;
pub mod layers;
pub mod model;
mod process;

use std::path::Path;

/// The root of the workspace.
pub fn workspace_root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}
