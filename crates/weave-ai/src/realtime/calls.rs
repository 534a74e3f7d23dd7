//! A session's tool calls. The client passes them on from the provider, so they are its word as much as the model's.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weave_agent::{
    Context, Result,
    a2a::{Artifact, Part},
};

use crate::{
    Ai, Tools,
    model::read_arguments,
    provider::is_plain_name,
    tools::{AT_LIMIT, Catalogue, Dispatch},
};

const HOW: &str = "send a function call with its call_id, name and arguments, or the text `end`";

/// As in the provider's events, whose other members are ignored.
#[derive(Deserialize)]
struct FunctionCall {
    call_id: String,
    name: String,
    #[serde(default)]
    arguments: Value,
}

/// Gives the client the SDP answer, then answers its messages until it says `end`.
pub(super) async fn serve(
    ctx: &Context,
    ai: &Ai,
    tools: &Tools,
    catalogue: &Catalogue,
    answer: String,
) -> Result<()> {
    ctx.artifact(Artifact::new("sdp", Part::from(answer).with_file("", "application/sdp")), true).await?;
    let dispatch = Dispatch { ctx, ai, tools, catalogue, budget: Dispatch::budget(ctx, tools).await? };
    let mut outputs: HashMap<String, String> = HashMap::new();
    loop {
        let message = ctx.next_message().await?;
        if message.text().trim() == "end" {
            return Ok(());
        }
        let call =
            FunctionCall::deserialize(message.value()).ok().filter(|call| is_plain_name(&call.call_id));
        let Some(FunctionCall { call_id, name, arguments }) = call else {
            ctx.progress(HOW).await?;
            continue;
        };
        let arguments = read_arguments(arguments);
        let output = match outputs.get(&call_id) {
            Some(earlier) => earlier.clone(),
            None if outputs.len() >= tools.max_calls => {
                dispatch.decline("tool", 0, &name, arguments, AT_LIMIT).await?.for_the_model()
            }
            None => {
                let done = dispatch.run("tool", 0, &name, arguments).await?;
                outputs.entry(call_id.clone()).or_insert(done.for_the_model()).clone()
            }
        };
        let item = json!({"type": "function_call_output", "call_id": call_id, "output": output});
        ctx.progress(json!({"type": "conversation.item.create", "item": item})).await?;
    }
}
