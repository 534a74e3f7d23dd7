//! What a sidecar's egress serves of an agent's models and tools.

use std::sync::Arc;

use weave_agent::Route;

use crate::{Ai, model_route::ModelRoute};

impl Ai {
    /// The routes on which a sidecar's upstream uses these models and tools. Give each to `Upstream::route`.
    pub fn routes(&self) -> Vec<Arc<dyn Route>> {
        vec![
            Arc::new(ModelRoute::new(self.clone())),
            #[cfg(feature = "mcp")]
            Arc::new(crate::McpRoute::of_egress(self)),
        ]
    }
}
