//! Two agents, one call, real mutual TLS: `cargo run -p weave-examples --example hello`.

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
                "rules": [{"callers": ["spiffe://example.org/agent/visitor"], "actions": ["greet"]}],
                "audit": {"destination": "stderr"},
            },
            "server": {"host": "127.0.0.1", "port": 0},
            "tasks": {"store": "memory"},
            "peers": peers,
        }))?;
        let (_, provider) = ca.identity(agent.config().spiffe_id())?;
        Ok(agent.identity_provider(Arc::new(provider)))
    };

    let greet = Capability::new("greet", |ctx: Context, name: String| async move {
        Ok(format!("Hello, {name}! Your certificate says {}.", ctx.caller()))
    });
    let greeter = agent("greeter", json!({}))?.capability(greet).start().await?;
    let visitor = agent("visitor", json!({"greeter": {"address": greeter.local_addr()}}))?.start().await?;

    let greeting: String = visitor.call("greeter", "greet", "Ada").await?;
    println!("{greeting}");
    Ok(())
}
