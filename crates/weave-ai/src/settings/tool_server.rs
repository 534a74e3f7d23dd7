use std::{any::Any, fmt};

use async_trait::async_trait;
use serde_json::Value;
use weave_agent::{FoundCapability, NonAgentCall, Requester};

use crate::{AiError, AiErrorKind};

/// Tools that are not another agent's capabilities. An MCP server is one.
///
/// The loop asks policy and checks the arguments before it lists or calls. Policy sees the server as
/// `spiffe://external.invalid/tools/NAME`.
#[async_trait]
pub trait ToolServer: Any + fmt::Debug + Send + Sync {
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

    /// What the loop calls in place of [`tools`](Self::tools), for a server that keeps its callers apart.
    async fn tools_for(&self, _requester: &Requester) -> Result<Vec<FoundCapability>, AiError> {
        self.tools().await
    }

    /// What the loop calls in place of [`call`](Self::call), likewise.
    async fn call_for(&self, _requester: &Requester, tool: &str, arguments: Value) -> Result<Value, AiError> {
        self.call(tool, arguments).await
    }

    /// The audience of the person's token that it needs, if any. The loop waits for that token before it starts the
    /// clock of a listing or a call.
    fn person_token_audience(&self) -> Option<&str> {
        None
    }
}

/// A call of a tool, as policy sees it.
pub(crate) fn tool_call(
    server: &dyn ToolServer,
    tool: &str,
    arguments: Value,
) -> Result<NonAgentCall, AiError> {
    Ok(outside(server, "CallTool", tool)?.arguments(arguments).onward())
}

/// Waits while the person's sign-in has expired.
pub(crate) async fn token_of_person(
    server: &str,
    audience: &str,
    requester: Option<&Requester>,
) -> Result<String, AiError> {
    let task = requester.and_then(Requester::task).filter(|task| task.delegation.behalf.user.is_some());
    let Some((requester, task)) = requester.zip(task) else {
        let problem =
            format!("the tool server `{server}` needs a person's token, and this call is for no person");
        return Err(AiError::new(AiErrorKind::Denied, problem));
    };
    let token = requester.outbound().token_of_person(task, audience).await;
    Ok(token.map_err(|refusal| AiError::of_guard("using the person's token", refusal))?.secret().to_owned())
}

pub(crate) fn outside(
    server: &dyn ToolServer,
    operation: &'static str,
    action: &str,
) -> Result<NonAgentCall, AiError> {
    let call = NonAgentCall::new(operation, "tools", server.name(), action);
    Ok(call.map_err(|error| AiError::invalid(error.to_string()))?.url(server.url()))
}
