use std::fmt;

use async_trait::async_trait;
use serde_json::Value;
use weave_agent::{FoundCapability, NonAgentCall};

use crate::AiError;

/// Tools that are not another agent's capabilities. An MCP server is one.
///
/// The loop asks policy and checks the arguments before it calls either method. Policy sees the server as
/// `spiffe://external.invalid/tools/NAME`.
#[async_trait]
pub trait ToolServer: fmt::Debug + Send + Sync + 'static {
    /// Up to 64 letters, digits, dashes and underscores.
    fn name(&self) -> &str;

    /// Where it is, for policy to read.
    fn url(&self) -> &str {
        ""
    }

    /// Refuses settings that cannot work, when the server is added. It opens nothing.
    fn check(&self) -> Result<(), AiError> {
        Ok(())
    }

    /// What it offers.
    async fn tools(&self) -> Result<Vec<FoundCapability>, AiError>;

    /// Calls a tool. The future is dropped if the task is canceled or the time is up. The model reads an error's message.
    async fn call(&self, tool: &str, arguments: Value) -> Result<Value, AiError>;
}

pub(crate) fn outside(
    server: &dyn ToolServer,
    operation: &'static str,
    action: &str,
) -> Result<NonAgentCall, AiError> {
    let call = NonAgentCall::new(operation, "tools", server.name(), action);
    Ok(call.map_err(|error| AiError::invalid(error.to_string()))?.url(server.url()))
}
