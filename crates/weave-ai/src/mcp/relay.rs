//! A configured server's tools under outbound policy, for a program outside this process.

use std::{any::Any, pin::pin, sync::Arc, time::Duration};

use serde_json::{Map, Value, value::RawValue};
use tokio::{sync::mpsc, time::timeout};
use weave_agent::{Admission, NonAgentCall, Pending, Requester};

use super::{McpServer, client::Listing, message::Progress};
use crate::{
    Ai, AiError, AiErrorKind, ToolServer, Tools,
    settings::{outside, token_of_person, tool_call},
    tools::{callable, is_searched},
    web::within,
};

/// Time enough for the gateway to exchange a token that has not expired.
const EXCHANGE_TIME: Duration = Duration::from_secs(3);
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, Clone)]
pub(crate) struct ServerTools {
    server: Arc<McpServer>,
    tools: Tools,
}

pub(crate) enum Called {
    /// A `CallToolResult` as it came, with secrets masked.
    Result(Box<RawValue>),
    Pending(Pending),
}

/// A tool that is unknown or filtered out is [`AiErrorKind::Invalid`], one that policy or its pin refuses is
/// [`AiErrorKind::Denied`], and arguments that do not fit are [`AiErrorKind::Refused`].
impl ServerTools {
    /// The MCP servers that `ai.tools` does not filter out.
    pub(crate) fn all(ai: &Ai) -> Vec<Self> {
        let searched = ai.tool_servers.iter().filter(|server| is_searched(&***server, &ai.tools.search));
        let servers =
            searched.filter_map(|server| (server.clone() as Arc<dyn Any + Send + Sync>).downcast().ok());
        servers.map(|server| Self { server, tools: ai.tools.clone() }).collect()
    }

    pub(crate) fn name(&self) -> &str {
        self.server.name()
    }

    /// The definitions of the tools that `requester` may call.
    pub(crate) async fn list(&self, requester: &Requester) -> Result<Vec<Map<String, Value>>, AiError> {
        refuse_marks(&self.tools)?;
        let refused = |refusal| AiError::of_guard("listing its tools", refusal);
        let waits = |pending: Pending| AiError::new(AiErrorKind::Unavailable, pending.to_string());
        let call = outside(&*self.server, "ListTools", "ListTools")?;
        let mut permitted = match requester.admit(&call, Duration::ZERO).await.map_err(refused)? {
            Admission::Permitted(permitted) => permitted,
            Admission::Pending(pending) => return Err(waits(pending)),
        };
        let listing = async {
            match self.has_token(requester, Duration::ZERO).await? {
                true => self.server.listing(Some(requester)).await,
                false => Err(waits(Pending::Renewal)),
            }
        };
        let listing = permitted.watch(pin!(listing)).await.map_err(refused)?;
        permitted.end(listing.is_ok());
        let listing = listing?;
        let found: Vec<_> = listing.tools().map(|tool| &tool.found).collect();
        let open = callable(requester, &*self.server, &self.tools.search, found).await?;
        open.iter().map(|found| Ok(listing.tool(&found.name)?.definition.clone())).collect()
    }

    /// Dropping the future cancels the call at the server. Progress that finds the channel full is dropped.
    pub(crate) async fn call(
        &self,
        requester: &Requester,
        tool: &str,
        arguments: Value,
        patience: Duration,
        progress: Option<mpsc::Sender<Progress>>,
    ) -> Result<Called, AiError> {
        refuse_marks(&self.tools)?;
        if tool.len() > MAX_NAME_BYTES {
            return Err(no_such_tool());
        }
        let refused = |refusal| AiError::of_guard("the call", refusal);
        let call = tool_call(&*self.server, tool, arguments.clone())?;
        // Nobody should be asked to approve a call that cannot be made, and no approval should be spent on one.
        let known = self.server.known_listing(requester);
        let is_ready = match known.is_some_and(|listing| self.check(&listing, tool, &arguments).is_ok()) {
            true => self.has_token(requester, patience).await?,
            false => Box::pin(self.prepare(requester, &call, tool, &arguments, patience)).await?,
        };
        if !is_ready {
            return Ok(Called::Pending(Pending::Renewal));
        }
        let mut permitted = match requester.admit(&call, patience).await.map_err(refused)? {
            Admission::Permitted(permitted) => permitted,
            Admission::Pending(pending) => return Ok(Called::Pending(pending)),
        };
        let calling = pin!(self.server.call_tool(Some(requester), tool, &arguments, progress.as_ref()));
        let calling = pin!(within(self.tools.call_timeout, "the call", calling));
        let cut_off = |why| AiError::new(AiErrorKind::Interrupted, format!("the call was cut off: {why}"));
        let result = permitted.watch(calling).await.map_err(cut_off).flatten();
        permitted.end(result.as_ref().is_ok_and(|result| !result.is_error));
        Ok(Called::Result(result.map_err(with_doubt)?.json))
    }

    /// Checks a call against a listing that may have to be fetched. Gives false if it waits for the person.
    ///
    /// Whom policy would refuse anyway, starts no server and learns nothing of its tools.
    async fn prepare(
        &self,
        requester: &Requester,
        call: &NonAgentCall,
        tool: &str,
        arguments: &Value,
        patience: Duration,
    ) -> Result<bool, AiError> {
        let refused = |refusal| AiError::of_guard("the call", refusal);
        let call = &call.clone().known_action(false);
        if !requester.could_permit(call).await.map_err(refused)? {
            // This gives policy's reason, and audits the attempt.
            drop(requester.admit(call, Duration::ZERO).await.map_err(refused)?);
            return Err(AiError::new(AiErrorKind::Unavailable, "policy changed during the call; try again"));
        }
        if !self.has_token(requester, patience).await? {
            return Ok(false);
        }
        let listing =
            requester.unless_ended(self.server.listing(Some(requester))).await.map_err(refused)??;
        let Err(problem) = self.check(&listing, tool, arguments) else { return Ok(true) };
        requester.refuse(call, problem.message().split(':').next().unwrap_or_default()).await;
        Err(problem)
    }

    fn check(&self, listing: &Listing, tool: &str, arguments: &Value) -> Result<(), AiError> {
        let tool = listing.tool(tool)?;
        if !self.tools.search.admits_capability(&tool.found) {
            return Err(no_such_tool());
        }
        tool.schema.check(arguments).map_err(|problem| {
            AiError::new(
                AiErrorKind::Refused,
                format!("the arguments do not fit the tool's schema: {problem}"),
            )
        })
    }

    /// False if the server needs the person's token, and that does not come in time.
    async fn has_token(&self, requester: &Requester, patience: Duration) -> Result<bool, AiError> {
        let Some(audience) = self.server.person_token_audience() else { return Ok(true) };
        let fetching =
            timeout(patience.max(EXCHANGE_TIME), token_of_person(self.name(), audience, Some(requester)));
        let fetched = Box::pin(requester.unless_ended(fetching)).await;
        let fetched = fetched.map_err(|refusal| AiError::of_guard("the call", refusal))?;
        Ok(fetched.ok().transpose()?.is_some())
    }
}

/// A mark is a step of the tool loop. Passing over it would run the tool with no approval.
pub(super) fn refuse_marks(tools: &Tools) -> Result<(), AiError> {
    let problem =
        "`ai.tools.approvals` holds only in a tool loop; demand approval with `require_approval` in policy";
    if tools.approvals.is_empty() { Ok(()) } else { Err(AiError::new(AiErrorKind::Denied, problem)) }
}

/// A client takes an error for a call that was not made, and repeats it.
fn with_doubt(error: AiError) -> AiError {
    use AiErrorKind::*;
    if !matches!(error.kind(), Interrupted | TimedOut | Unavailable | BadOutput | TooLarge) {
        return error;
    }
    let doubtful =
        AiError::new(error.kind(), format!("{}; it may or may not have taken effect", error.message()));
    error.detail().into_iter().fold(doubtful, AiError::with_detail)
}

fn no_such_tool() -> AiError {
    AiError::invalid("there is no such tool")
}
