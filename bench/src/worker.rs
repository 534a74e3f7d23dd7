//! An agent with the kinds of task that the reference agent has no short form of.

use std::path::Path;

use weave::{
    agent::{Node, Scope, Workflow},
    prelude::*,
};

pub(crate) const STEPS: usize = 10;

pub(crate) async fn serve(config: &Path) -> Result<()> {
    let forward = Capability::new("forward", |ctx: Context, text: String| async move {
        Ok(ctx.call::<_, String>("server", "echo", &text).await?)
    });
    let steps = Capability::new("steps", |ctx: Context, mut text: String| async move {
        for _ in 0..STEPS {
            text = ctx.step("copy", |_| async { Ok(text.clone()) }).await?;
        }
        Ok(text)
    });
    let workflow = Capability::new("workflow", |ctx: Context, nodes: usize| async move {
        // A tree, so that nodes both wait and run side by side.
        let node = |number: usize| {
            let parent = number.checked_sub(1).map(|it| (it / 2).to_string());
            Node::new(number.to_string(), "server", "echo").input(&"hello").after(parent)
        };
        (0..nodes).map(node).fold(Workflow::new(), Workflow::node).run(&ctx).await?;
        Ok(nodes)
    });
    let memory = Capability::new("memory", |ctx: Context, keys: usize| async move {
        let (memory, mut found) = (ctx.memory(Scope::Task), 0);
        for key in (0..keys).map(|number| format!("note/{number}")) {
            memory.set(&key, &"x".repeat(1000)).await?;
            found += usize::from(memory.get::<String>(&key).await?.is_some());
        }
        Ok(found)
    });
    let durable = [steps, workflow, memory].map(Capability::durable);
    durable.into_iter().fold(Agent::from_file(config)?.capability(forward), Agent::capability).run().await
}
