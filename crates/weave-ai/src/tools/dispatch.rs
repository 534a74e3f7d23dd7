//! One tool call, from the model's word to a result that it can read.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_agent::{Approval, CallError, Context, NonAgentCall, Result};

use super::{Catalogue, catalogue::Offer};
use crate::{
    Ai, AiError, ToolCall, ToolServer, Tools,
    demands::{Approved, Next},
    journal::{at_most_once, recorded},
    settings::{token_of_person, tool_call},
    web::within,
};

const MAX_RESULT_BYTES: usize = 128 << 10;
const MAX_ERROR_CHARACTERS: usize = 1024;
const MAX_NAME_CHARACTERS: usize = 128;

pub(crate) struct Dispatch<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) ai: &'a Ai,
    pub(crate) tools: &'a Tools,
    pub(crate) catalogue: &'a Catalogue,
    pub(crate) budget: Option<u64>,
}

/// The tool's output, or what the model is told in its place.
type Told = Result<Value, String>;

/// One try at a server's tool, as the journal keeps it. It has no tag, so that a bare `Told` is one too.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Tried {
    Told(Told),
    Withheld(AiError),
}

impl Dispatch<'_> {
    /// A call that names no budget takes half of its task's, so a few would leave little for the model's next turn.
    pub(crate) async fn budget(ctx: &Context, tools: &Tools) -> Result<Option<u64>> {
        let share = |cents: u64| cents / 2 / tools.max_calls.max(1) as u64;
        let remaining = ctx.budget_remaining().await?;
        Ok(tools.call_budget_cents.or(remaining.map(share)))
    }

    /// `step` starts the names of its steps. The error is our own task's; whatever befalls the call is in its record.
    pub(crate) async fn run(
        &self,
        step: &str,
        turn: usize,
        name: &str,
        arguments: Value,
    ) -> Result<ToolCall> {
        let unmade = |why: String| ToolCall::unmade(turn, name, arguments.clone(), why);
        let Some(tool) = self.catalogue.get(name) else {
            return self.decline(step, turn, name, arguments.clone(), "the tool was not offered").await;
        };
        let input = match tool.schema.unwrap(arguments.clone()) {
            Ok(input) => input,
            Err(problem) => {
                let attempt = self.attempt(&tool.offer, &arguments)?;
                let refusal =
                    self.refuse(step, attempt, "the arguments do not fit the tool's schema").await?;
                return Ok(unmade(format!("{refusal}: {problem}")));
            }
        };
        if let Some(objection) = self.seek_approval(step, &tool.offer, &input).await? {
            return Ok(unmade(objection));
        }

        let began = recorded(self.ctx, &format!("{step} began"), async { Timestamp::now() }).await?;
        let told = match &tool.offer.agent_id {
            Some(agent) => self.call_agent(agent, &tool.offer.capability, &input).await?,
            None => self.call_server(step, &tool.offer, input).await?,
        };
        let ended = recorded(self.ctx, &format!("{step} ended"), async { Timestamp::now() }).await?;
        let latency_ms = ended.duration_since(began).as_millis().try_into().unwrap_or(0);
        let (result, error) = match told.and_then(bounded) {
            Ok(result) => (result, None),
            Err(error) => (Value::Null, Some(error.chars().take(MAX_ERROR_CHARACTERS).collect())),
        };
        Ok(ToolCall { turn, tool: name.into(), arguments, result, error, latency_ms })
    }

    /// Calls nothing, and audits the attempt.
    pub(crate) async fn decline(
        &self,
        step: &str,
        turn: usize,
        name: &str,
        arguments: Value,
        reason: &str,
    ) -> Result<ToolCall> {
        let attempt = match self.catalogue.get(name) {
            Some(tool) => self.attempt(&tool.offer, &arguments)?,
            None => {
                let name: String = name.chars().take(MAX_NAME_CHARACTERS).collect();
                NonAgentCall::new("CallTool", "tools", "not.offered", &name)?.arguments(arguments.clone())
            }
        };
        Ok(ToolCall::unmade(turn, name, arguments, self.refuse(step, attempt, reason).await?))
    }

    /// Audits a call that never reaches a guard.
    async fn refuse(&self, step: &str, attempt: NonAgentCall, reason: &str) -> Result<String> {
        let auditing = async {
            self.ctx.refuse(&attempt, reason).await;
        };
        recorded(self.ctx, &format!("{step} refused"), auditing).await?;
        Ok(format!("not called: {reason}"))
    }

    fn attempt(&self, offer: &Offer, arguments: &Value) -> Result<NonAgentCall> {
        let call = match &offer.agent_id {
            Some(agent) => NonAgentCall::to("CallTool", agent.parse()?, &offer.capability),
            None => NonAgentCall::new("CallTool", "tools", &offer.owner, &offer.capability)?,
        };
        Ok(call.arguments(arguments.clone()))
    }

    fn as_policy_sees(&self, offer: &Offer, input: &Value) -> Result<NonAgentCall> {
        let call = match (&offer.agent_id, self.server_of(offer)) {
            (Some(agent), _) => NonAgentCall::to("SendStreamingMessage", agent.parse()?, &offer.capability)
                .text(input.as_str().unwrap_or_default()),
            (None, Some(server)) => return Ok(tool_call(server, &offer.capability, input.clone())?),
            (None, None) => self.attempt(offer, input)?,
        };
        Ok(call.arguments(input.clone()).onward())
    }

    /// Gives what the model is told, unless the call may go ahead.
    async fn seek_approval(&self, step: &str, offer: &Offer, input: &Value) -> Result<Option<String>> {
        let Offer { name, owner, agent_id, capability, .. } = offer;
        let callee = agent_id.as_ref().unwrap_or(owner);
        let approvers_in = |tools: &Tools| -> Vec<String> {
            tools.approvals.iter().filter(|(mark, _)| offer.fits(mark)).map(|(_, who)| who.clone()).collect()
        };
        // Code cannot add approvers to a tool that the operator has marked.
        let mut approvers = approvers_in(&self.ai.tools);
        if approvers.is_empty() {
            approvers = approvers_in(self.tools);
        }
        // Recorded, so that a change of the settings does not break the replay of a task that waits.
        let approvers = recorded(self.ctx, &format!("{step} approvers"), async { approvers }).await?;
        if approvers.is_empty() {
            return Ok(None);
        }
        // Nobody should be asked about what our own policy refuses anyway.
        let call = self.as_policy_sees(offer, input)?;
        let objecting = async { self.ctx.rehearse(&call).await.err().map(|refusal| describe(&refusal)) };
        if let Some(objection) = recorded(self.ctx, &format!("{step} rehearsed"), Box::pin(objecting)).await?
        {
            return Ok(Some(objection));
        }
        let action = json!({"callee": callee, "tool": capability, "arguments": input});
        let approval = Approval::of(&action).title(format!("The model's call of {name}"));
        let answer = self.ctx.approval(approvers.into_iter().fold(approval, Approval::approvers)).await?;
        if answer.is_approved() {
            return Ok(None);
        }
        let refusal = self.refuse(step, self.attempt(offer, input)?, "it was not approved").await?;
        let feedback = answer.feedback().map(|words| format!(": {words}")).unwrap_or_default();
        Ok(Some(format!("{refusal} ({}){feedback}", answer.decision())))
    }

    async fn call_agent(&self, agent: &str, capability: &str, input: &Value) -> Result<Told> {
        let call = self.ctx.call::<_, Value>(agent, capability, input).work_timeout(self.tools.call_timeout);
        match self.budget.into_iter().fold(call, |call, cents| call.budget(cents)).await {
            Err(error @ CallError::Journal(_)) => Err(error.into()),
            done => Ok(done.map_err(|error| describe(&error))),
        }
    }

    async fn call_server(&self, step: &str, offer: &Offer, input: Value) -> Result<Told> {
        let mut approved = Approved::default();
        loop {
            self.await_person(step, offer, &input).await?;
            let withheld = match self.try_server(step, offer, &input, &approved).await? {
                Tried::Told(told) => return Ok(told),
                Tried::Withheld(error) => error,
            };
            if let Next::Done(done) = approved.after(self.ctx, step, Err(withheld)).await? {
                return Ok(done.map_err(|error| error.message().to_owned()));
            }
        }
    }

    /// The wait is a step of its own, so that neither the call's time limit nor a restart ends it. The token is not
    /// recorded. If there is none, the call says why.
    async fn await_person(&self, step: &str, offer: &Offer, input: &Value) -> Result<()> {
        let Some(audience) = self.server_of(offer).and_then(ToolServer::person_token_audience) else {
            return Ok(());
        };
        let call = self.as_policy_sees(offer, input)?;
        let waiting = async {
            if self.ctx.could_permit(&call).await.is_ok_and(|is_open| is_open) {
                token_of_person(&offer.owner, audience, Some(&self.ctx.requester())).await.ok();
            }
        };
        recorded(self.ctx, &format!("{step} signed in"), Box::pin(waiting)).await
    }

    fn server_of(&self, offer: &Offer) -> Option<&dyn ToolServer> {
        self.ai.tool_servers.iter().map(|server| &**server).find(|server| server.name() == offer.owner)
    }

    /// Such a server takes no idempotency key, so a call that a crash cut short is not made again.
    async fn try_server(
        &self,
        step: &str,
        offer: &Offer,
        input: &Value,
        approved: &Approved,
    ) -> Result<Tried> {
        let calling = async {
            let server = self.server_of(offer);
            let server =
                server.ok_or_else(|| AiError::invalid("the tool's server is no longer configured"))?;
            let call = tool_call(server, &offer.capability, input.clone())?.after_approval(&approved.0);
            let requester = self.ctx.requester();
            let work = within(
                self.tools.call_timeout,
                "the call",
                server.call_for(&requester, &offer.capability, input.clone()),
            );
            self.ctx.guarded(&call, work).await.map_err(|refusal| AiError::of_guard("the call", refusal))?
        };
        let calling = async {
            match calling.await {
                Ok(output) => Tried::Told(bounded(output)),
                Err(error) if error.withheld().is_some() => Tried::Withheld(error),
                Err(error) => {
                    tracing::info!(tool = offer.name, kind = ?error.kind(), detail = error.detail(), "a tool call failed");
                    Tried::Told(Err(error.message().to_owned()))
                }
            }
        };
        let lost = || {
            Tried::Told(Err(
                "the agent restarted during the call, which may or may not have taken effect".into()
            ))
        };
        Ok(at_most_once(self.ctx, step, Box::pin(calling)).await?.unwrap_or_else(lost))
    }
}

fn bounded(output: Value) -> Told {
    match output.to_string().len() {
        size if size > MAX_RESULT_BYTES => {
            Err(format!("the call was made, but its output of {size} bytes is over 128 KiB"))
        }
        _ => Ok(output),
    }
}

/// The model and the task's caller read this, so it has no addresses.
fn describe(error: &CallError) -> String {
    match error {
        CallError::Unreachable(_) | CallError::UnknownTarget { .. } => {
            "the agent could not be reached".into()
        }
        CallError::TimedOut(_) => format!("{error}, so it was canceled"),
        _ => error.to_string(),
    }
}
