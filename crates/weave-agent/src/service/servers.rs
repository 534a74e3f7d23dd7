use std::collections::HashMap;

use weave_id::SpiffeId;
use weave_transport::Server;

pub(crate) struct Servers {
    /// For the agent itself, and the other members of its mesh.
    pub(crate) inside: Server,
    pub(crate) outside: Option<Server>,
}

impl Servers {
    pub(crate) fn are_running(&self) -> bool {
        self.outside.iter().chain([&self.inside]).all(Server::is_running)
    }

    pub(crate) fn connections(&self) -> HashMap<SpiffeId, usize> {
        let mut counts = self.inside.connections();
        for (caller, count) in self.outside.iter().flat_map(Server::connections) {
            *counts.entry(caller).or_default() += count;
        }
        counts
    }
}
