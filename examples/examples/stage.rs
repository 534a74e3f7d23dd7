//! A check of your own in the guard: `cargo run -p weave-examples --example stage`.

use std::sync::Arc;

use serde_json::json;
use weave::{
    a2a::{self, SendMessage},
    agent::{Inbound, LiveDecision, Stage},
    async_trait,
    prelude::*,
};
use weave_dev::DevCa;

/// Lets a task start only with the number of a change ticket that is open.
struct ChangeTicket {
    open: [&'static str; 1],
}

#[async_trait]
impl Stage for ChangeTicket {
    // `admit` runs after policy, so a caller whom policy refuses learns nothing about tickets.
    async fn admit(&self, inbound: &mut Inbound<'_>, _: &LiveDecision) -> Result<(), a2a::Error> {
        let Some(send) = inbound.first_send() else { return Ok(()) };
        match send.metadata.get("ticket").and_then(|ticket| ticket.as_str()) {
            Some(ticket) if self.open.contains(&ticket) => Ok(()),
            _ => Err(inbound.refuse("it names no open change ticket").await),
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let ca = DevCa::new("example.org".parse()?)?;
    let agent = |name: &str, peers| -> Result<Agent> {
        let agent = Agent::from_value(json!({
            "agent": {"name": name, "trust_domain": "example.org"},
            "authorization": {
                "rules": [{"callers": ["spiffe://example.org/agent/operator"], "actions": ["restart"]}],
                "audit": {"destination": "stderr"},
            },
            "server": {"host": "127.0.0.1", "port": 0},
            "tasks": {"store": "memory"},
            "peers": peers,
        }))?;
        let (_, provider) = ca.identity(agent.config().spiffe_id())?;
        Ok(agent.identity_provider(Arc::new(provider)))
    };

    let restart =
        Capability::new("restart", |_, service: String| async move { Ok(format!("{service} restarted")) });
    let tickets = ChangeTicket { open: ["CHG-7"] };
    let fleet = agent("fleet", json!({}))?.capability(restart).stage(tickets).start().await?;
    let operator = agent("operator", json!({"fleet": {"address": fleet.local_addr()}}))?.start().await?;

    for ticket in ["CHG-7", "CHG-8"] {
        let mut send = SendMessage::from(Message::user("billing").with_skill("restart"));
        send.metadata.insert("ticket".into(), ticket.into());
        match operator.outbound().client("fleet")?.send_message(send).await {
            Ok(reply) => println!("{ticket}: {}", reply.output()),
            Err(refusal) => println!("{ticket}: {refusal}"),
        }
    }
    Ok(())
}
