//! An agent with the kinds of task that the reference agent has no short form of.

use std::path::Path;

use weave::prelude::*;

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
    Agent::from_file(config)?.capability(forward).capability(steps.durable()).run().await
}
