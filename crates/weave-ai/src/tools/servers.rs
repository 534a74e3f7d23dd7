//! Which of a server's tools are offered, in the loop and at the egress.

use std::{borrow::Borrow, time::Duration};

use serde_json::json;
use weave_agent::{CallError, Context, FoundCapability, HealthStatus, Requester, Search};

use crate::{
    AiError, ToolServer,
    settings::{outside, token_of_person, tool_call},
    web::within,
};

const MAX_TOOLS_PER_SERVER: usize = 256;
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);

/// A server that answers counts as healthy.
pub(crate) fn is_searched(server: &dyn ToolServer, search: &Search) -> bool {
    (search.health.is_empty() || search.health.contains(&HealthStatus::Healthy))
        && search.admits_name(server.name())
}

/// Those that pass the filters, and that policy might let `requester` call.
pub(crate) async fn callable<T: Borrow<FoundCapability>>(
    requester: &Requester,
    server: &dyn ToolServer,
    search: &Search,
    mut listed: Vec<T>,
) -> Result<Vec<T>, AiError> {
    listed.retain(|tool| search.admits_capability(tool.borrow()));
    listed.truncate(MAX_TOOLS_PER_SERVER);
    let mut open = Vec::new();
    for tool in listed {
        let call = tool_call(server, &tool.borrow().name, json!({}))?;
        if requester
            .could_permit(&call)
            .await
            .map_err(|failure| AiError::of_guard("listing tools", failure))?
        {
            open.push(tool);
        }
    }
    Ok(open)
}

/// A server that is closed to us or does not answer offers nothing. It is an error if policy cannot decide.
pub(super) async fn offered(
    ctx: &Context,
    server: &dyn ToolServer,
    search: &Search,
) -> Result<Vec<FoundCapability>, AiError> {
    if !is_searched(server, search) {
        return Ok(Vec::new());
    }
    let requester = &ctx.requester();
    let listing = async {
        if let Some(audience) = server.person_token_audience() {
            token_of_person(server.name(), audience, Some(requester)).await?;
        }
        within(LISTING_TIMEOUT, "listing its tools", server.tools_for(requester)).await
    };
    let listed = match ctx.guarded(&outside(server, "ListTools", "ListTools")?, listing).await {
        Ok(listed) => listed,
        Err(denial @ CallError::Denied { .. }) => Err(AiError::of_guard("listing its tools", denial)),
        Err(failure) => return Err(AiError::of_guard("listing tools", failure)),
    };
    let listed = listed
        .inspect_err(|error| tracing::warn!(server = server.name(), %error, "a tool server is left out"));
    callable(requester, server, search, listed.unwrap_or_default()).await
}
