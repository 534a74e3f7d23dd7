//! The tool loop: the model chooses, and the guards decide.

mod catalogue;
mod dispatch;
mod servers;

use futures::{StreamExt, TryStreamExt, stream};
use weave_agent::Result;

#[cfg(feature = "mcp")]
pub(crate) use self::catalogue::{Offer, offers_of_agents};
#[cfg(feature = "mcp")]
pub(crate) use self::servers::{callable, is_searched};
pub(crate) use self::{catalogue::Catalogue, dispatch::Dispatch};
use crate::{
    Limit, ToolCall, Tools,
    dialogue::Dialogue,
    model::{Reply, Requested, ToolResult, Turn},
};

pub(crate) const AT_LIMIT: &str = "the limit on tool calls is reached";
const UNSEEN: &str = "the tool's parameters are listed now, so call it again with them";

/// What becomes of one requested call.
enum Plan {
    Run,
    /// The model has only picked a tool whose schema it had not seen.
    Reveal,
    Decline(&'static str),
}

impl Dialogue<'_> {
    pub(crate) async fn use_tools(&mut self, tools: &Tools) -> Result<Reply> {
        let mut catalogue = Catalogue::gather(self.ctx, self.ai, tools, &self.label).await?;
        let budget = Dispatch::budget(self.ctx, tools).await?;
        let mut calls_left = tools.max_calls;
        for turn in 0..tools.max_turns {
            self.request.tools = catalogue.specs();
            let reply = self.next(None).await?;
            if reply.calls.is_empty() {
                return Ok(reply);
            }
            let plans: Vec<_> =
                reply.calls.iter().map(|call| plan(call, &catalogue, &mut calls_left)).collect();
            let dispatch = Dispatch { ctx: self.ctx, ai: self.ai, tools, catalogue: &catalogue, budget };
            let mut running = Vec::new();
            for (index, (call, plan)) in reply.calls.iter().zip(plans).enumerate() {
                let (dispatch, name) = (&dispatch, format!("tool {} {turn}.{index}", self.label));
                running.push(async move {
                    match plan {
                        Plan::Run => dispatch.run(&name, turn, &call.name, call.arguments.clone()).await,
                        Plan::Reveal => Ok(ToolCall::unmade(
                            turn,
                            &call.name,
                            call.arguments.clone(),
                            format!("not called: {UNSEEN}"),
                        )),
                        Plan::Decline(why) => {
                            dispatch.decline(&name, turn, &call.name, call.arguments.clone(), why).await
                        }
                    }
                });
            }
            let done: Vec<_> = stream::iter(running).buffered(tools.max_parallel).try_collect().await?;

            let results = reply.calls.iter().zip(&done).map(|(call, done)| ToolResult {
                id: call.id.clone(),
                name: call.name.clone(),
                content: done.for_the_model(),
            });
            let results = Turn::Results(results.collect());
            reply.calls.iter().for_each(|call| catalogue.reveal(&call.name));
            self.request.turns.extend([Turn::Model(reply.text, reply.calls, reply.original), results]);
            self.trace.calls.extend(done);
            if calls_left == 0 {
                break;
            }
        }
        self.trace.limit = Some(if calls_left == 0 { Limit::Calls } else { Limit::Turns });
        self.next_in_words(None).await
    }
}

fn plan(call: &Requested, catalogue: &Catalogue, calls_left: &mut usize) -> Plan {
    if catalogue.hides_schema_of(&call.name) {
        let is_bare = call.arguments.as_object().is_some_and(|members| members.is_empty());
        return if is_bare { Plan::Reveal } else { Plan::Decline(UNSEEN) };
    }
    match calls_left.checked_sub(1) {
        Some(left) => {
            *calls_left = left;
            Plan::Run
        }
        None => Plan::Decline(AT_LIMIT),
    }
}
