//! How the engine scales on SQLite: what waiting costs in memory, and what a large store costs in time.

mod agent;
mod copies;
mod queries;
mod waiting;

use std::env;

type Result<T> = std::result::Result<T, weave_a2a::BoxError>;

#[tokio::main]
async fn main() -> Result<()> {
    let has = |word: &str| env::args().any(|argument| argument == word);
    // `cargo test --all-targets` runs this too, without the flag.
    if !has("--bench") {
        return Ok(());
    }
    // Not the system's temporary directory, which may be in memory.
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    // First, while the process has no freed memory to use again.
    if !has("queries") {
        waiting::measure(directory.path()).await?;
    }
    if !has("waiting") {
        queries::measure(directory.path()).await?;
    }
    Ok(())
}
