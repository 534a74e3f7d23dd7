//! `weave init`.

use crate::{config::ConfigFile, failure::Failure, output::Output, status::Status};

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) async fn run(_: &Args, _: &ConfigFile, _: &mut Output) -> Result<Status, Failure> {
    Ok(Status::Failed)
}
