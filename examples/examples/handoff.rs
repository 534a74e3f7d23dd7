//! Triage hands a summary to the one agent that may infer: `cargo run -p weave-examples --example handoff`.
//!
//! With `WEAVE_AI__MODEL=openai/gpt-4o-mini`, or another model that the guardrails list, a model writes the summary.

use std::sync::Arc;

use serde_json::json;
use weave::prelude::*;
use weave_dev::DevCa;

const GUARDRAILS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../policies/llm_guard.rego");
const RESOURCE: &str = "llm://responses";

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
            "handoff": {"policy_files": [GUARDRAILS]},
            "standing": {
                "spiffe://example.org/agent/triage": {"capabilities": ["delegate"], "trust": 60},
                "spiffe://example.org/agent/summarizer": {"capabilities": ["openai_infer"], "trust": 70},
            },
            "server": {"host": "127.0.0.1", "port": 0},
            "tasks": {"store": "memory"},
            "peers": peers,
        }))?;
        let (_, provider) = ca.identity(agent.config().spiffe_id())?;
        Ok(agent.identity_provider(Arc::new(provider)))
    };

    let summarizer = agent("summarizer", json!({}))?;
    let model = summarizer.config().model().and_then(|model| Some(model.split_once('/')?.1.to_owned()));
    let has_model = model.is_some();
    let summarize = Capability::new("summarize", move |ctx: Context, text: String| async move {
        if has_model {
            return Ok(ctx.ai(text).system("Summarize this in one sentence.").max_tokens(100).await?.value);
        }
        Ok(text.split_inclusive('.').next().unwrap_or_default().to_owned())
    });
    // What the summarizer knows replaces what the requester claims.
    let terms =
        Handoff::new("openai_infer", RESOURCE).daily_budget_cents(500).knows(move |input, context| {
            context.insert("model".into(), model.as_deref().unwrap_or("gpt-4o-mini").into());
            context.insert("region".into(), "EU".into());
            context.insert("pii_detected".into(), input.to_string().contains('@').into());
            context.insert("estimated_cost_cents".into(), 15.into());
        });
    let summarizer = summarizer.capability(summarize.handoff(terms)).start().await?;

    let peers = json!({"summarizer": {"address": summarizer.local_addr()}});
    let claims = json!({"data_classification": "internal"});
    for (name, text) in [
        ("triage", "The printer is jammed. It has been since Monday."),
        ("triage", "Write to ada@example.org. She has the key."),
        ("intern", "The printer is jammed. It has been since Monday."),
    ] {
        let requester = agent(name, peers.clone())?.start().await?;
        let call = requester.outbound().call::<_, String>("summarizer", "summarize", text);
        match call.handoff(RESOURCE, &claims).await {
            Ok(summary) => println!("{name} gets: {summary}"),
            Err(refusal) => println!("{name} is {refusal}"),
        }
    }
    Ok(())
}
