use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave::{ai::Trace, prelude::*};

/// A relayed task may wait days for its approval.
const RELAY_PATIENCE: Duration = Duration::from_secs(4 * 24 * 60 * 60);

pub(crate) struct Reference;

#[capabilities]
impl Reference {
    /// Adds two 64-bit integers.
    #[capability]
    async fn add(&self, _: Context, Terms { a, b }: Terms) -> Result<Sum> {
        a.checked_add(b)
            .map(|sum| Sum { sum })
            .ok_or_else(|| Error::failed("the sum does not fit in 64 bits"))
    }

    /// Says who called, and on whose behalf.
    #[capability]
    async fn whoami(&self, ctx: Context) -> Result<Who> {
        Ok(Who {
            caller: ctx.caller().to_string(),
            chain: ctx.chain().iter().map(ToString::to_string).collect(),
        })
    }

    /// Streams the numbers from 1, one chunk each.
    #[capability]
    async fn count(&self, ctx: Context, Count { to, delay_ms }: Count) -> Result<()> {
        for number in 1..=to {
            if delay_ms > 0 {
                tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            }
            ctx.chunk(number.to_string(), number == to).await?;
        }
        Ok(())
    }

    /// Fails with a detail that the caller must never see.
    #[capability]
    async fn fail(&self, _: Context, how: Failure) -> Result<()> {
        assert!(!how.panic, "secret-detail");
        Err(Error::internal("secret-detail"))
    }

    /// Asks for a name, then greets it.
    #[capability(durable)]
    async fn greet(&self, ctx: Context) -> Result<String> {
        Ok(format!("Hello, {}", ctx.ask("What is your name?").await?.text()))
    }

    /// Answers each message with how many it has had, until it is canceled.
    #[capability(durable)]
    async fn chat(&self, ctx: Context, _: String) -> Result<()> {
        for messages in 1_u64.. {
            ctx.progress(format!("history: {messages}")).await?;
            ctx.next_message().await?;
        }
        Ok(())
    }

    /// Calls another agent and returns its output.
    #[capability(durable)]
    async fn relay(&self, ctx: Context, relay: Relay) -> Result<Value> {
        Ok(ctx.call(&relay.target, &relay.capability, &relay.input).timeout(RELAY_PATIENCE).await?)
    }

    /// Has the model answer, with other agents' capabilities as its tools.
    #[capability(durable)]
    async fn ask(&self, ctx: Context, Question { question }: Question) -> Result<Answered> {
        let answer = ctx.ai(question).tools(ctx.tools()).await?;
        Ok(Answered { answer: answer.value, trace: answer.trace })
    }
}

#[derive(Deserialize, JsonSchema)]
struct Terms {
    a: i64,
    b: i64,
}

#[derive(Serialize, JsonSchema)]
struct Sum {
    sum: i64,
}

#[derive(Serialize, JsonSchema)]
struct Who {
    caller: String,
    chain: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Count {
    to: u64,
    #[serde(default)]
    delay_ms: u64,
}

#[derive(Deserialize, JsonSchema)]
struct Failure {
    #[serde(default)]
    panic: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Relay {
    /// A peer's name or a SPIFFE ID.
    target: String,
    capability: String,
    #[serde(default)]
    input: Value,
}

#[derive(Deserialize, JsonSchema)]
struct Question {
    question: String,
}

#[derive(Serialize, JsonSchema)]
struct Answered {
    answer: String,
    trace: Trace,
}
