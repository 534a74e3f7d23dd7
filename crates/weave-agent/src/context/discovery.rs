//! Finding other agents from within a task.

use serde_json::json;
use weave_client::{FoundAgent, Search};
use weave_tasks::fingerprint;

use super::Context;
use crate::Result;

impl Context {
    /// The agents that fit `search`, from the hub. In a durable capability a replay gets the same answer.
    pub async fn discover(&self, search: &Search) -> Result<Vec<FoundAgent>> {
        let name = format!("discover {}", fingerprint(&json!(search)));
        self.journaled(&name, |_| async { Ok(self.0.services.outbound.discover(search).await?) }).await
    }

    /// What this task [may call](weave_client::Outbound::callable), within its chain's rights. A replay gets the same answer.
    pub async fn callable(&self, search: &Search) -> Result<Vec<FoundAgent>> {
        let (name, parent) = (format!("callable {}", fingerprint(&json!(search))), self.parent_task());
        self.journaled(&name, |_| async { Ok(self.0.services.outbound.callable_by(parent, search).await?) })
            .await
    }
}
