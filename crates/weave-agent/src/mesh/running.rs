use std::io;

use crate::{
    RunningAgent,
    running::{StopSignals, stop_together},
};

/// A mesh that is serving. Dropping it stops every member at once; [`stop`](Self::stop) drains first.
#[derive(Debug)]
#[must_use = "dropping a running mesh stops it"]
pub struct RunningMesh {
    pub(super) names: Vec<String>,
    pub(super) agents: Vec<RunningAgent>,
}

impl RunningMesh {
    /// The member of this name, to call as, to ask for its health or address, or to stop alone.
    pub fn member(&self, name: &str) -> Option<&RunningAgent> {
        self.members().find_map(|(its_name, agent)| (its_name == name).then_some(agent))
    }

    /// Each member with its name, in the order in which they were added.
    pub fn members(&self) -> impl Iterator<Item = (&str, &RunningAgent)> {
        self.names.iter().map(String::as_str).zip(&self.agents)
    }

    /// Closes the ports, lets running tasks end while members still answer each other, then stops every member.
    pub async fn stop(&self) {
        stop_together(&self.agents).await;
    }

    /// Serves until SIGINT or SIGTERM, then [stops](Self::stop). A second signal cuts the drain short.
    pub async fn run_until_signal(&self) -> io::Result<()> {
        StopSignals::catch()?.stop(&self.agents).await;
        Ok(())
    }
}
