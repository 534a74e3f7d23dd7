//! What the commands that run an agent have in common.

use weave::RunningAgent;

use crate::{
    failure::{Failure, Kind},
    status::Status,
};

/// Says that `agent` is ready, and serves until SIGINT or SIGTERM.
pub(crate) async fn until_signal(
    agent: &RunningAgent,
    announce: impl FnOnce() -> Result<(), Failure>,
) -> Result<Status, Failure> {
    let serve = async { agent.run_until_signal().await.map_err(|error| Failure::of(Kind::Internal, &error)) };
    // In this order, so that a signal sent in answer to the announcement is caught.
    tokio::try_join!(biased; serve, async { announce() })?;
    Ok(Status::Done)
}
