//! Weave as a client of MCP servers, for the tool loop, the egress and a sidecar in front of one.

mod events;
mod headers;
mod http;
mod inbox;
mod listing;
mod pins;
mod program;
mod session;
mod sessions;
mod settings;
mod stdio;
mod wire;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::mpsc;
use weave_agent::{FoundCapability, Requester};

pub use self::settings::McpServer;
use self::{
    inbox::Failure,
    session::Session,
    sessions::Lease,
    settings::{Credentials, Way},
};
pub(super) use self::{listing::Listing, session::ToolResult};
use super::{content::value_of, message::Progress};
use crate::{AiError, AiErrorKind, ToolServer, web::within};

const OPENING_TIMEOUT: Duration = Duration::from_secs(30);

/// With no requester, a use is the program's own, and only the pins in the settings hold.
impl McpServer {
    /// The requester's listing, if it is at hand and fresh. This opens nothing.
    pub(super) fn known_listing(&self, requester: &Requester) -> Option<Arc<Listing>> {
        self.sessions.existing(requester)?.get()?.listings.fresh(true)
    }

    pub(super) async fn listing(&self, requester: Option<&Requester>) -> Result<Arc<Listing>, AiError> {
        let credentials = self.credentials(requester).await?;
        Ok(self.listed_session(requester, &credentials).await?.1)
    }

    /// Dropping the future cancels the call at the server.
    pub(super) async fn call_tool(
        &self,
        requester: Option<&Requester>,
        name: &str,
        arguments: &Value,
        progress: Option<&mpsc::Sender<Progress>>,
    ) -> Result<ToolResult, AiError> {
        if !arguments.is_object() {
            return Err(AiError::invalid("an MCP tool takes an object"));
        }
        let (credentials, mut is_repeat) = (self.credentials(requester).await?, false);
        loop {
            // A server that has lost the session may be a newer one, so the pin is checked for each try.
            let (lease, listing) = self.listed_session(requester, &credentials).await?;
            let session = lease.get().ok_or_else(|| inbox::no_answer(&self.name))?;
            match session.call(&credentials, listing.tool(name)?, arguments, progress).await {
                Err(Failure::Lost(_)) if !is_repeat => is_repeat = true,
                answer => return Ok(answer?),
            }
        }
    }

    async fn listed_session(
        &self,
        requester: Option<&Requester>,
        credentials: &Credentials,
    ) -> Result<(Lease, Arc<Listing>), AiError> {
        let lease = self.sessions.lease(&self.name, requester)?;
        if let Some(listing) = lease.get().and_then(|session| session.listings.fresh(requester.is_some())) {
            return Ok((lease, listing));
        }
        let listing = async {
            let was_open = lease.initialized();
            match self.open_and_list(&lease, requester, credentials).await {
                Ok(listing) => Ok((lease, listing)),
                // The server may have been restarted or upgraded since. A listing is safe to repeat.
                Err(_) if was_open && lease.get().is_some_and(Session::is_closed) => {
                    let lease = self.sessions.lease(&self.name, requester)?;
                    self.open_and_list(&lease, requester, credentials).await.map(|listing| (lease, listing))
                }
                Err(error) => Err(error),
            }
        };
        Box::pin(within(OPENING_TIMEOUT, "listing its tools", listing)).await
    }

    async fn open_and_list(
        &self,
        lease: &Lease,
        requester: Option<&Requester>,
        credentials: &Credentials,
    ) -> Result<Arc<Listing>, AiError> {
        let session = lease.get_or_try_init(|| Session::open(&self.name, &self.way, credentials)).await?;
        if session.is_sessionless() && self.person_token.is_none() {
            self.sessions.share(lease);
        }
        let listing = async {
            let definitions = session.list(credentials).await?;
            self.listing_of(definitions, requester).await
        };
        session.listings.refresh(requester.is_some(), listing).await
    }

    async fn found(&self, requester: Option<&Requester>) -> Result<Vec<FoundCapability>, AiError> {
        Ok(self.listing(requester).await?.tools().map(|tool| tool.found.clone()).collect())
    }

    async fn output(
        &self,
        requester: Option<&Requester>,
        tool: &str,
        arguments: Value,
    ) -> Result<Value, AiError> {
        let result = self.call_tool(requester, tool, &arguments, None).await?;
        match (result.is_error, value_of(&result.json)?) {
            (false, output) => Ok(output),
            (true, Value::String(text)) => Err(AiError::new(AiErrorKind::Failed, text)),
            (true, output) => Err(AiError::new(AiErrorKind::Failed, output.to_string())),
        }
    }
}

#[async_trait]
impl ToolServer for McpServer {
    fn name(&self) -> &str {
        &self.name
    }

    fn url(&self) -> &str {
        match &self.way {
            Way::Http { url, .. } => url,
            Way::Stdio(_) => "",
        }
    }

    fn person_token_audience(&self) -> Option<&str> {
        self.person_token.as_deref()
    }

    fn check(&self) -> Result<(), AiError> {
        self.check_settings()
    }

    async fn tools(&self) -> Result<Vec<FoundCapability>, AiError> {
        self.found(None).await
    }

    async fn call(&self, tool: &str, arguments: Value) -> Result<Value, AiError> {
        self.output(None, tool, arguments).await
    }

    async fn tools_for(&self, requester: &Requester) -> Result<Vec<FoundCapability>, AiError> {
        self.found(Some(requester)).await
    }

    async fn call_for(&self, requester: &Requester, tool: &str, arguments: Value) -> Result<Value, AiError> {
        self.output(Some(requester), tool, arguments).await
    }
}
