//! A task that waits for someone else's approval: `cargo run -p weave-examples --example approval`.

use std::sync::Arc;

use serde_json::json;
use weave::{
    agent::{Approval, ApprovalDecision},
    prelude::*,
};
use weave_dev::DevCa;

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

    let refund = Capability::new("refund", |ctx: Context, cents: u64| async move {
        let action = json!({"refund_cents": cents});
        let answer = ctx.approval(Approval::of(&action).approvers("spiffe://example.org/agent/*")).await?;
        Ok(format!("the refund is {}", answer.decision()))
    });
    let till = agent("till", json!({}))?.capability(refund.durable()).start().await?;
    let peers = json!({"till": {"address": till.local_addr()}});
    let clerk = agent("clerk", peers.clone())?.start().await?;
    let manager = agent("manager", peers)?.start().await?;

    let client = clerk.outbound().client("till")?;
    client.send_message(Message::user(json!(2500)).with_skill("refund")).await?;

    let approvals = manager.outbound().approvals("till")?;
    for request in approvals.list("").await?.approvals {
        println!("{} asks for {}", request.requester, request.action);
        // The clerk fits the pattern too, but nobody approves their own request.
        if let Err(refusal) =
            clerk.outbound().approvals("till")?.decide(ApprovalDecision::approve(&request.id)).await
        {
            println!("the clerk is {refusal}");
        }
        approvals.decide(ApprovalDecision::approve(&request.id).digest(&request.digest)).await?;

        let task = loop {
            let task = client.get_task(request.task_id.clone()).await?;
            if task.status.state.is_terminal() {
                break task;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        };
        println!("{}", weave::a2a::Reply::Task(task).output());
    }
    Ok(())
}
