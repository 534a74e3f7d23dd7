//! Two calls side by side, joined by a third: `cargo run -p weave-examples --example workflow`.

use std::sync::Arc;

use serde_json::json;
use weave::{
    agent::{Node, Workflow},
    prelude::*,
};
use weave_dev::DevCa;

async fn headline(ctx: Context, text: String) -> Result<String> {
    let workflow = Workflow::new()
        .node(Node::new("loud", "editor", "shout").input(&text).retries(2))
        .node(Node::new("words", "editor", "count").input(&text))
        .node(Node::new("framed", "editor", "frame").after(["loud", "words"]).input_from(|done| {
            Ok(format!("{} ({} words)", done.get::<String>("loud")?, done.get::<usize>("words")?))
        }));
    workflow.run_with(&ctx, |event| async move { println!("{event}") }).await?.get("framed")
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

    let editor = agent("editor", json!({}))?
        .capability(Capability::new("shout", |_, text: String| async move { Ok(text.to_uppercase()) }))
        .capability(Capability::new("count", |_, text: String| async move { Ok(text.split(' ').count()) }))
        .capability(Capability::new("frame", |_, text: String| async move { Ok(format!("** {text} **")) }))
        .start()
        .await?;
    let desk = agent("desk", json!({"editor": {"address": editor.local_addr()}}))?
        .capability(Capability::new("headline", headline).durable())
        .start()
        .await?;
    let reader = agent("reader", json!({"desk": {"address": desk.local_addr()}}))?.start().await?;

    let headline: String = reader.outbound().call("desk", "headline", "agents learn to queue").await?;
    println!("{headline}");
    Ok(())
}
