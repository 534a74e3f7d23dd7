//! Connects the agents of one process to each other.

use std::collections::HashMap;

use weave_id::SpiffeId;
use weave_transport::{Listener, Switchboard};

use crate::{AgentBuilder, StartError, assembly::Parts};

/// Who is in this process, and the way to each.
#[derive(Default)]
pub(super) struct Wiring {
    switchboard: Switchboard,
    names: HashMap<String, SpiffeId>,
}

impl Wiring {
    /// Calls to `agent` wait from now on until the listener serves, so no order of starting is wrong.
    pub(super) fn add(&mut self, agent: &AgentBuilder) -> Listener {
        self.names.insert(agent.profile.name.clone(), agent.identity.id().clone());
        self.switchboard.listener(agent.identity.clone(), agent.server_settings.clone())
    }

    /// Puts `agent` together, able to call all that have been added.
    pub(super) fn assemble(
        &self,
        mut agent: AgentBuilder,
        outside: Option<&Listener>,
    ) -> Result<Parts, StartError> {
        agent.transport = agent.transport.with_switchboard(self.switchboard.clone());
        agent.roster = agent.roster.with_neighbours(self.names.clone());
        agent.assemble(outside.map(Listener::local_addr))
    }
}
