//! Other agents' capabilities, as the tools of an MCP server.

use std::{sync::Arc, time::Duration};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::{RequestContext, ServerInitializeError},
    transport::async_rw::AsyncRwTransport,
};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Mutex, Semaphore},
};
use weave_agent::{CallError, Outbound, Search};

use super::MAX_MESSAGE_BYTES;
use crate::{
    AiError, AiErrorKind,
    tools::{Catalogue, offers_of_agents},
};

const MAX_TOOLS: usize = 1024;
const MAX_OPEN_CALLS: usize = 64;

/// Offers the capabilities that an identity may call to an MCP client. Each call passes policy at both ends.
#[derive(Debug)]
#[must_use]
pub struct McpGateway {
    outbound: Outbound,
    search: Search,
    call_timeout: Duration,
}

struct Serving {
    gateway: McpGateway,
    /// As it was last listed.
    catalogue: Mutex<Arc<Catalogue>>,
    places: Semaphore,
}

impl McpGateway {
    /// The client acts as `outbound`'s identity.
    pub fn new(outbound: Outbound) -> Self {
        Self { outbound, search: Search::default(), call_timeout: Duration::from_secs(60) }
    }

    /// Offers only what fits `search`.
    pub fn search(self, search: Search) -> Self {
        Self { search, ..self }
    }

    /// How long one call may take; a minute by default.
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// Serves one client, a message a line, until it closes `input`.
    pub async fn serve(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), AiError> {
        let broken =
            |why: String| AiError::new(AiErrorKind::Failed, "the MCP session broke off").with_detail(why);
        let serving = Serving {
            gateway: self,
            catalogue: Arc::new(Catalogue(Vec::new())).into(),
            places: Semaphore::new(MAX_OPEN_CALLS),
        };
        let transport = AsyncRwTransport::new_server(input, output).with_max_line_length(MAX_MESSAGE_BYTES);
        match serving.serve(transport).await {
            Ok(running) => running.waiting().await.map(drop).map_err(|error| broken(error.to_string())),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(broken(error.to_string())),
        }
    }
}

impl Serving {
    /// A name that was listed keeps its meaning until the next listing, and one that was not is looked for.
    async fn catalogue(&self, wanted: Option<&str>) -> Result<Arc<Catalogue>, ErrorData> {
        let mut kept = self.catalogue.lock().await;
        if wanted.is_none_or(|name| kept.get(name).is_none()) {
            let agents = self.gateway.outbound.callable(&self.gateway.search).await;
            let agents =
                agents.map_err(|error| ErrorData::internal_error(format!("{error}; try again"), None))?;
            *kept = Arc::new(Catalogue::of(offers_of_agents(agents), MAX_TOOLS));
        }
        Ok(kept.clone())
    }

    async fn call(&self, request: CallToolRequestParams) -> Result<CallToolResult, ErrorData> {
        let failed = |why: String| Ok(CallToolResult::error(vec![ContentBlock::text(why)]));
        let Ok(_place) = self.places.try_acquire() else {
            return failed(format!("not called: {MAX_OPEN_CALLS} calls are open already"));
        };
        let catalogue = self.catalogue(Some(&request.name)).await?;
        let tool = catalogue.get(&request.name);
        let tool =
            tool.ok_or_else(|| ErrorData::invalid_params("there is no such tool for this identity", None))?;
        let input = match tool.schema.unwrap(request.arguments.unwrap_or_default().into()) {
            Ok(input) => input,
            Err(problem) => {
                return failed(format!("not called: the arguments do not fit the tool's schema: {problem}"));
            }
        };
        let agent = tool.offer.agent_id.as_deref().unwrap_or_default();
        let call = self.gateway.outbound.call(agent, &tool.offer.capability, &input);
        match call.timeout(self.gateway.call_timeout).cancel_on_drop().await {
            Ok(Value::String(text)) => Ok(CallToolResult::success(vec![ContentBlock::text(text)])),
            Ok(data @ Value::Object(_)) => Ok(CallToolResult::structured(data)),
            Ok(other) => Ok(CallToolResult::success(vec![ContentBlock::text(other.to_string())])),
            Err(ref error @ CallError::Waiting(ref task)) => {
                failed(format!("{error}; it goes on as task {} at {agent}", task.id))
            }
            Err(error @ CallError::TimedOut(_)) => {
                failed(format!("{error}; its task is being canceled, and may have done part of its work"))
            }
            Err(error) => failed(error.to_string()),
        }
    }
}

impl ServerHandler for Serving {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("weave", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.catalogue(None).await?.specs().into_iter().filter_map(|spec| match spec.schema {
            Value::Object(schema) => Some(Tool::new(spec.name, spec.description, schema)),
            _ => None,
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = context.ct.run_until_cancelled(self.call(request)).await;
        result
            .unwrap_or_else(|| Err(ErrorData::internal_error("the call was canceled", None)))
            .map(Into::into)
    }
}
