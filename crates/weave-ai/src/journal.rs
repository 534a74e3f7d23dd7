//! Steps of a durable task whose errors keep their kind.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Serialize, de::DeserializeOwned};
use weave_agent::{Context, Result};

/// Tells apart the steps of calls that run side by side.
pub(crate) fn label(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8])
}

/// A replay gets the recorded value. After a crash in the middle, `work` runs again.
pub(crate) async fn recorded<T>(ctx: &Context, name: &str, work: impl Future<Output = T>) -> Result<T>
where
    T: Serialize + DeserializeOwned,
{
    ctx.step(name, |_| async { Ok(work.await) }).await
}

/// Like [`recorded`], but after a crash in the middle it gives `None`: the work may or may not have been done.
pub(crate) async fn at_most_once<T>(
    ctx: &Context,
    name: &str,
    work: impl Future<Output = T>,
) -> Result<Option<T>>
where
    T: Serialize + DeserializeOwned,
{
    let mut is_first_try = false;
    recorded(ctx, &format!("{name} begun"), async { is_first_try = true }).await?;
    // In a list, so that a recorded `null` is not read back as `None`.
    let done =
        recorded(ctx, name, async { if is_first_try { vec![work.await] } else { Vec::new() } }).await?;
    Ok(done.into_iter().next())
}
