//! An agent in no mesh is the only member of one, which is how it calls itself.

use super::wiring::Wiring;
use crate::{AgentBuilder, RunningAgent, StartError, running::StopSignals};

impl AgentBuilder {
    /// Starts, and serves [until a signal](RunningAgent::run_until_signal).
    pub async fn run(self) -> Result<(), StartError> {
        // Caught first, so that a signal sent as soon as the port is open still drains.
        let signals = StopSignals::catch().map_err(StartError::Signals)?;
        self.start().await?.run_until(signals).await;
        Ok(())
    }

    /// Checks the capabilities and the identity, then listens.
    pub async fn start(mut self) -> Result<RunningAgent, StartError> {
        let outside = self.bind().await?;
        self.prepare().await?;
        let mut wiring = Wiring::default();
        let inside = wiring.add(&self);
        let parts = wiring.assemble(self, Some(&outside))?;
        Ok(RunningAgent::serving(parts, inside, Some(outside)))
    }
}
