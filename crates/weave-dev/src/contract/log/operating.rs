//! What serves operators: scanning and erasing. A store may leave either out.

use anyhow::Result;
use serde_json::json;
use weave_a2a::{
    TaskId,
    TaskState::{Canceled, Completed, Failed, Working},
    Timestamp,
};
use weave_tasks::{
    StoreError,
    log::{Claim, Only, Written},
};

use super::{ALICE, BOB, Bench, ids};
use crate::contract::{HOUR, Rule, named, past, same};

pub(super) const RULES: &[Rule<Bench>] = named![
    a_scan_gives_every_owners_tasks_by_falling_id,
    an_erased_task_leaves_only_its_keys_until_they_are_pruned,
    a_task_that_has_ended_can_open_again,
];

impl Bench {
    async fn scans(&self, only: Only, from: Option<&str>, limit: usize, tasks: &[&str]) -> Result<()> {
        match self.other.scan_tasks(only, from.map(TaskId::from).as_ref(), limit).await {
            Err(StoreError::Unsupported) => Ok(()),
            heads => same(&format!("up to {limit} of {only:?} from {from:?}"), ids(&heads?), tasks),
        }
    }
}

async fn a_scan_gives_every_owners_tasks_by_falling_id(bench: &Bench) -> Result<()> {
    let hold = json!({"kind": "held", "reason": "new code", "since": past(1)});
    bench.save(bench.task("a")).await?;
    bench.save(bench.task("B").set("owner", BOB).set("obstacle", &hold)).await?;
    bench.save(bench.task("c").status(Completed, past(1))).await?;
    bench.save(bench.task("d").status(Canceled, past(1)).with_child()).await?;
    let task = bench.save(bench.task("e")).await?;
    let task = bench.save(task.next().set("obstacle", hold)).await?;
    bench.scans(Only::All, None, 10, &["e", "d", "c", "a", "B"]).await?;
    bench.scans(Only::All, Some("d"), 2, &["d", "c"]).await?;
    bench.scans(Only::Open, Some("dd"), 10, &["d", "a", "B"]).await?;
    bench.scans(Only::Held, None, 10, &["e", "B"]).await?;
    bench.scans(Only::Held, Some("d"), 10, &["B"]).await?;
    bench.save(task.next().set("obstacle", ())).await?;
    bench.scans(Only::Held, None, 10, &["B"]).await
}

async fn an_erased_task_leaves_only_its_keys_until_they_are_pruned(bench: &Bench) -> Result<()> {
    let kept = bench.save(bench.task("kept").claiming("kept")).await?;
    let stale = bench.save(bench.task("task").claiming("key").status(Completed, past(1))).await?;
    let task = bench.save(stale.next().append([vec![b'x'; 10_000]])).await?;
    match bench.store.erase(&stale.head()?).await {
        Err(StoreError::Unsupported) => return Ok(()),
        erased => same("erasing an earlier version", erased?, Written::Conflict)?,
    }
    same(
        "erasing as another owner",
        bench.store.erase(&task.clone().set("owner", BOB).head()?).await?,
        Written::Conflict,
    )?;
    same("erasing", bench.store.erase(&task.head()?).await?, Written::Saved)?;
    bench.store.scrub().await?;

    same("its head", bench.head("task").await?, None)?;
    same("its entries", bench.other.read(ALICE, &"task".into(), 0, 10).await?, None)?;
    same("its owner's bytes", bench.other.task_bytes(ALICE).await? / 10_000, 0)?;
    bench.lists(|_| {}, &["kept"], 1).await?;
    bench.refuse("a late write", task.next()).await?;
    bench.refuse("a task under its key", bench.task("again").claiming("key")).await?;
    bench.store.prune(past(2), 10).await?;
    same("its claim", bench.other.claim(ALICE, "key").await?, Some(Claim::erased()))?;
    bench.store.prune(Timestamp::now().after(HOUR), 10).await?;
    same("its claim once pruned", bench.other.claim(ALICE, "key").await?, None)?;
    same("another task's claim", bench.other.claim(ALICE, "kept").await?, kept.write()?.claim)
}

async fn a_task_that_has_ended_can_open_again(bench: &Bench) -> Result<()> {
    let task = bench.save(bench.task("task").status(Failed, past(1))).await?;
    let task = bench.save(task.next().append(["again"]).status(Working, past(2))).await?;
    same("pruned while it is open", bench.store.prune(past(9), 10).await?, 0)?;
    bench.lists(|query| query.state = Some(Working), &["task"], 1).await?;
    bench.save(task.next().status(Completed, past(3))).await?;
    same("pruned", bench.store.prune(past(9), 10).await?, 1)
}
