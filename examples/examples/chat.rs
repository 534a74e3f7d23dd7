//! A durable chat that remembers: `cargo run -p weave-examples --example chat`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weave::prelude::*;
use weave_dev::DevCa;

/// What one task remembers from message to message.
#[derive(Default, Serialize, Deserialize)]
struct Conversation {
    said: Vec<String>,
}

async fn chat(ctx: Context, mut text: String) -> Result<String> {
    // This outlives the task, and no other caller can see it.
    let visits = ctx.memory(Scope::Caller).update("visits", |visits: &mut u32| *visits += 1).await?;
    let conversation = ctx.state::<Conversation>();
    while text != "bye" {
        let so_far = conversation.update(|conversation| conversation.said.push(text.clone())).await?;
        text = ctx.ask(format!("Chat {visits}, message {}. Go on.", so_far.said.len())).await?.text();
    }
    Ok(format!("You said: {}.", conversation.get().await?.said.join(", ")))
}

#[tokio::main]
async fn main() -> Result<()> {
    let ca = DevCa::new("example.org".parse()?)?;
    let agent = |name: &str, peers| -> Result<Agent> {
        let agent = Agent::from_value(json!({
            "agent": {"name": name, "trust_domain": "example.org"},
            "authorization": {
                "rules": [{"callers": ["spiffe://example.org/agent/*"], "actions": ["chat"]}],
                "audit": {"destination": "stderr"},
            },
            "server": {"host": "127.0.0.1", "port": 0},
            // With the default, SQLite, the chats and the memory would survive a restart.
            "tasks": {"store": "memory"},
            "peers": peers,
        }))?;
        let (_, provider) = ca.identity(agent.config().spiffe_id())?;
        Ok(agent.identity_provider(Arc::new(provider)))
    };
    let host = agent("host", json!({}))?.capability(Capability::new("chat", chat).durable()).start().await?;

    for (name, lines) in [
        ("ada", &["hello", "nice day", "bye"][..]),
        ("ada", &["me again", "bye"]),
        ("bob", &["hello", "bye"]),
    ] {
        let visitor = agent(name, json!({"host": {"address": host.local_addr()}}))?.start().await?;
        let client = visitor.outbound().client("host")?;
        let mut task_id = None;
        for &line in lines {
            let message = match task_id.take() {
                None => Message::user(line).with_skill("chat"),
                Some(id) => Message::user(line).with_task(id),
            };
            let task = client.send_message(message).await?.into_task().ok_or(Error::failed("no task"))?;
            let answer = task.output().as_str().map_or_else(|| task.status.text(), str::to_owned);
            println!("{name}: {line}\nhost: {answer}");
            task_id = Some(task.id);
        }
    }
    Ok(())
}
