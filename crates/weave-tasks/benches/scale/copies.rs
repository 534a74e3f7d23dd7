//! Fills a store with copies of a task that the engine ran. One write each is much quicker than running them.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use weave_a2a::{TaskId, Timestamp};
use weave_tasks::{
    Caller, TaskLog,
    log::{Write, Written},
};

use crate::{
    Result,
    agent::{Agent, CONCURRENT_SENDS, Job, context_of},
};

/// Two a second, so that a million span most of the default retention.
const MILLISECONDS_APART: usize = 500;

/// Makes `size` tasks in an empty store, and gives the IDs of one in every `sampling`.
pub(crate) async fn fill(agent: &Agent, size: usize, sampling: usize) -> Result<Vec<TaskId>> {
    let (original, owner) = (agent.send(0).await?.id, Job::Echo.owner());
    let head = json!(agent.store.head(owner, &original).await?);
    let entries = agent.store.read(owner, &original, 0, 100).await?.unwrap_or_default();
    let entries = entries.into_iter().map(|entry| String::from_utf8(entry.into()));
    let entries = entries.collect::<std::result::Result<Vec<_>, _>>()?;
    let (now, first_context) = (Timestamp::now().unix_millis(), context_of(0));

    let copies = stream::iter(1..size).map(async |number| {
        let (id, context, mut head) = (TaskId::generate(), context_of(number), head.clone());
        let time = Timestamp::from_unix_millis(now - ((size - number) * MILLISECONDS_APART) as i64);
        (head["id"], head["context"]) = (json!(id), json!(context));
        (head["version"], head["status_time"]) = (json!(1), json!(time));
        let copy = |entry: &String| {
            entry
                .replace(original.as_str(), id.as_str())
                .replace(first_context.as_str(), context.as_str())
                .into()
        };
        let write = Write::new(serde_json::from_value(head)?, entries.iter().map(copy).collect());
        match agent.store.write(write).await? {
            Written::Saved => Ok((number % sampling == 1).then_some(id)),
            Written::Conflict => Err("a copy was refused".into()),
        }
    });
    copies.buffer_unordered(2 * CONCURRENT_SENDS).try_filter_map(async |id| Ok(id)).try_collect().await
}
