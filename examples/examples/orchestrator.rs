//! A model answers with the tools that policy lets it use. It needs a model that can call tools:
//!
//! ```sh
//! WEAVE_AI__MODEL=openai/gpt-4o-mini cargo run -p weave-examples --example orchestrator
//! ```

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use weave::prelude::*;
use weave_dev::DevCa;

struct Station;

#[derive(Deserialize, JsonSchema)]
struct Place {
    city: String,
}

#[capabilities]
impl Station {
    /// Gives today's weather in a city.
    #[capability(tags = ["weather"])]
    async fn forecast(&self, _: Context, place: Place) -> Result<Value> {
        Ok(json!({"city": place.city, "celsius": 21, "sky": "clear"}))
    }

    /// Sounds the storm sirens in a city.
    #[capability(tags = ["weather"], peer = "spiffe://example.org/user/*")]
    async fn alarm(&self, _: Context, place: Place) -> Result<String> {
        Ok(format!("The sirens sound in {}", place.city))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let ca = DevCa::new("example.org".parse()?)?;
    let agent = |name: &str, peers| -> Result<Agent> {
        let agent = Agent::from_value(json!({
            "agent": {"name": name, "trust_domain": "example.org"},
            "authorization": {
                "rules": [{"callers": ["spiffe://example.org/agent/*"]}],
                "audit": {"destination": "stderr"},
            },
            "server": {"host": "127.0.0.1", "port": 0},
            "tasks": {"store": "memory"},
            "peers": peers,
        }))?;
        let (_, provider) = ca.identity(agent.config().spiffe_id())?;
        Ok(agent.identity_provider(Arc::new(provider)))
    };

    let station = agent("station", json!({}))?;
    if station.config().model().is_none() {
        return Err(Error::failed("name a model in WEAVE_AI__MODEL, such as openai/gpt-4o-mini"));
    }
    let station = station.capabilities(Station).start().await?;

    // `alarm` is for people, so the model is not offered it, and could not reach it by name.
    let ask = Capability::new("ask", |ctx: Context, question: String| async move {
        let answer = ctx.ai(question).tools(Tools::default().tag("weather").max_turns(5)).await?;
        for call in &answer.trace.calls {
            println!("{:?} took {} ms: {}", call.tool, call.latency_ms, json!([call.result, call.error]));
        }
        Ok(answer.value)
    });
    let peers = json!({"station": {"address": station.local_addr()}});
    let orchestrator = agent("orchestrator", peers)?.capability(ask).start().await?;

    let reader =
        agent("reader", json!({"orchestrator": {"address": orchestrator.local_addr()}}))?.start().await?;
    let question = "What is the weather in Tokyo? If there is a storm, sound the alarm.";
    let call = reader.outbound().call::<_, String>("orchestrator", "ask", question);
    println!("{:?}", call.timeout(std::time::Duration::from_secs(300)).await?);
    Ok(())
}
