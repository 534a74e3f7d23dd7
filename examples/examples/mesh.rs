//! Two agents in one process, each with its own identity and policy: `cargo run -p weave-examples --example mesh`.

use std::sync::Arc;

use serde_json::json;
use weave::prelude::*;
use weave_dev::DevCa;

#[tokio::main]
async fn main() -> Result<()> {
    // In production the identities come from SPIRE, and the configs from files.
    let ca = DevCa::new("example.org".parse()?)?;
    let agent = |name: &str, peers| -> Result<Agent> {
        let agent = Agent::from_value(json!({
            "agent": {"name": name, "trust_domain": "example.org"},
            "authorization": {
                "rules": [
                    {"callers": ["spiffe://example.org/agent/reader"], "actions": ["draft"]},
                    {"callers": ["spiffe://example.org/agent/writer"], "actions": ["revise"]},
                ],
                "audit": {"destination": "stderr"},
            },
            "server": {"host": "127.0.0.1", "port": 0},
            "tasks": {"store": "memory"},
            "peers": peers,
        }))?;
        let (_, provider) = ca.identity(agent.config().spiffe_id())?;
        Ok(agent.identity_provider(Arc::new(provider)))
    };

    let draft = Capability::new("draft", |ctx: Context, topic: String| async move {
        Ok(ctx.call::<_, String>("editor", "revise", &format!("  A draft about {topic}  ")).await?)
    });
    let revise = Capability::new("revise", |ctx: Context, text: String| async move {
        let origin = ctx.chain().first().unwrap_or(ctx.caller());
        Ok(format!("{}, revised for {} on behalf of {origin}", text.trim(), ctx.caller()))
    });
    let mesh = Mesh::new()
        .member(agent("writer", json!({}))?.capability(draft))
        .member(agent("editor", json!({}))?.capability(revise))
        .listen("127.0.0.1:0".parse()?)
        .start()
        .await?;

    // An agent outside the mesh finds both members at one address.
    let peers = mesh.members().map(|(name, member)| (name, json!({"address": member.local_addr()})));
    let reader = agent("reader", peers.collect())?.start().await?;
    println!("{}", reader.call::<_, String>("writer", "draft", "looms").await?);
    println!("The same port also answers as {}", reader.outbound().ping("editor").await?.id());

    mesh.stop().await;
    Ok(())
}
