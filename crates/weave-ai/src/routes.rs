//! What a sidecar's egress serves of an agent's models and tools.

use std::sync::Arc;

use weave_agent::Route;

use crate::Ai;

impl Ai {
    /// The routes on which a sidecar's upstream uses these models and tools. Give each to `Upstream::route`.
    pub fn routes(&self) -> Vec<Arc<dyn Route>> {
        Vec::new()
    }
}
