//! Finding other agents from within a task.

use serde_json::json;
use weave_tasks::fingerprint;

use super::Context;
use crate::{FoundAgent, Result, Search};

impl Context {
    /// The agents that fit `search`, from the hub. In a durable capability a replay gets the same answer.
    pub async fn discover(&self, search: &Search) -> Result<Vec<FoundAgent>> {
        let name = format!("discover {}", fingerprint(&json!(search)));
        self.journaled(&name, |_| async { Ok(self.0.services.outbound.discover(search).await?) }).await
    }
}
