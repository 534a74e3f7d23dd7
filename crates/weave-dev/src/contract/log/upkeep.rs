//! What serves the engine itself: leases, timers, open approvals and pruning.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use weave_a2a::{
    TaskState::{Canceled, Completed, Failed},
    Timestamp,
};

use super::{ALICE, BOB, Bench, ids};
use crate::contract::{HOUR, MOMENT, Rule, eventually, named, past, same};

pub(super) const RULES: &[Rule<Bench>] = named![
    a_task_is_due_once_its_time_has_come,
    a_leased_task_is_due_unless_its_runner_is_alive,
    leases_and_timers_run_out_by_themselves,
    the_limit_covers_lapsed_and_woken_tasks_together,
    open_approvals_are_listed_by_rising_id,
    only_tasks_that_ended_before_the_moment_are_pruned,
    a_pruned_task_leaves_nothing_behind,
    an_owners_bytes_follow_its_tasks_if_they_are_counted,
];

impl Bench {
    async fn has_due(&self, when: &str, tasks: &[&str]) -> Result<()> {
        let heads = self.other.due(100).await?;
        let mut due = ids(&heads);
        due.sort_unstable();
        same(&format!("due {when}"), due, tasks)
    }

    async fn has_awaiting(&self, from: &str, limit: usize, tasks: &[&str]) -> Result<()> {
        let heads = self.other.awaiting_approval(&from.into(), limit).await?;
        same(&format!("up to {limit} from {from:?}"), ids(&heads), tasks)
    }
}

async fn a_task_is_due_once_its_time_has_come(bench: &Bench) -> Result<()> {
    let later = Timestamp::now().after(HOUR);
    let ready = bench.save(bench.task("ready").set("owner", BOB)).await?;
    let woken = bench.save(bench.task("woken").set("parked_until", past(1))).await?;
    let parked = bench.save(bench.task("parked").set("parked_until", later)).await?;
    bench.save(bench.task("for-ever").set("parked_until", Timestamp::now().after(Duration::MAX))).await?;
    bench.save(bench.task("ended").status(Completed, past(1))).await?;
    bench.save(bench.task("delivering").status(Canceled, past(1)).with_child()).await?;
    bench.has_due("at first", &["delivering", "ready", "woken"]).await?;

    bench.save(ready.next().status(Completed, past(2))).await?;
    bench.save(woken.next().set("parked_until", later)).await?;
    bench.save(parked.next().set("parked_until", ())).await?;
    bench.has_due("after further writes", &["delivering", "parked"]).await
}

async fn a_leased_task_is_due_unless_its_runner_is_alive(bench: &Bench) -> Result<()> {
    let task = bench.save(bench.task("task").leased_to("one")).await?;
    bench.has_due("under an unknown runner", &["task"]).await?;
    bench.store.renew("one", HOUR).await?;
    bench.other.renew("two", HOUR).await?;
    bench.has_due("under a live runner", &[]).await?;
    bench.store.renew("one", Duration::ZERO).await?;
    bench.has_due("under a retired runner", &["task"]).await?;
    bench.other.renew("two", HOUR).await?;
    bench.has_due("once another runner has renewed", &["task"]).await?;
    let task = bench.save(task.next().leased_to("two")).await?;
    bench.has_due("once a live runner has taken it", &[]).await?;
    bench.save(task.next().set("lease", ()).status(Completed, past(1))).await?;
    bench.other.renew("two", Duration::ZERO).await?;
    bench.has_due("once it is given up", &[]).await
}

async fn leases_and_timers_run_out_by_themselves(bench: &Bench) -> Result<()> {
    for (runner, lease) in [("dead", MOMENT), ("alive", MOMENT), ("alive", HOUR)] {
        bench.store.renew(runner, lease).await?;
    }
    bench.save(bench.task("held").leased_to("alive")).await?;
    bench.save(bench.task("lapsed").leased_to("dead")).await?;
    bench.save(bench.task("timer").set("parked_until", Timestamp::now().after(MOMENT))).await?;
    eventually(async || Ok(bench.other.due(100).await?.len() >= 2)).await?;
    bench.has_due("in the end", &["lapsed", "timer"]).await?;
    bench.store.renew("dead", HOUR).await?;
    bench.has_due("once the runner is back", &["timer"]).await
}

async fn the_limit_covers_lapsed_and_woken_tasks_together(bench: &Bench) -> Result<()> {
    for number in 0..3 {
        bench.save(bench.task(&format!("lapsed-{number}")).leased_to("dead")).await?;
        bench.save(bench.task(&format!("woken-{number}"))).await?;
    }
    for limit in [0, 2, 4, 7] {
        same(&format!("due, of at most {limit}"), bench.other.due(limit).await?.len(), limit.min(6))?;
    }
    Ok(())
}

async fn open_approvals_are_listed_by_rising_id(bench: &Bench) -> Result<()> {
    bench.save(bench.task("A")).await?;
    for (id, owner) in [("ab", ALICE), ("B", BOB), ("a-z", ALICE)] {
        bench.save(bench.task(id).set("owner", owner).asking(json!(id))).await?;
    }
    let task = bench.save(bench.task("a")).await?;
    let task = bench.save(task.next().asking(json!("later"))).await?;
    bench.has_awaiting("", 10, &["B", "a", "a-z", "ab"]).await?;
    bench.has_awaiting("a", 2, &["a", "a-z"]).await?;
    bench.has_awaiting("aa", 2, &["ab"]).await?;
    bench.has_awaiting("b", 2, &[]).await?;
    same("the head", bench.other.awaiting_approval(&"a".into(), 1).await?, [task.head()?])?;
    bench.save(task.next().set("approvals", json!([]))).await?;
    bench.has_awaiting("", 10, &["B", "a-z", "ab"]).await
}

async fn only_tasks_that_ended_before_the_moment_are_pruned(bench: &Bench) -> Result<()> {
    bench.save(bench.task("open")).await?;
    let leased = bench.save(bench.task("leased").status(Completed, past(1)).leased_to("runner")).await?;
    bench.save(bench.task("delivering").status(Canceled, past(2)).with_child()).await?;
    bench.save(bench.task("at-the-moment").status(Completed, past(10))).await?;
    for (id, owner, state) in [("a", ALICE, Completed), ("b", BOB, Failed), ("c", ALICE, Canceled)] {
        bench.save(bench.task(id).set("owner", owner).status(state, past(9))).await?;
    }
    for (limit, pruned) in [(0, 0), (2, 2), (2, 1), (2, 0)] {
        same(&format!("pruned, of at most {limit}"), bench.store.prune(past(10), limit).await?, pruned)?;
    }
    bench.lists(|_| {}, &["at-the-moment", "delivering", "leased", "open"], 4).await?;
    bench.save(leased.next().set("lease", ())).await?;
    same("pruned once a lease is given up", bench.store.prune(past(10), 10).await?, 1)
}

async fn a_pruned_task_leaves_nothing_behind(bench: &Bench) -> Result<()> {
    let kept = bench.save(bench.task("kept").claiming("kept")).await?;
    let task = bench.save(bench.task("task").append(["old"]).claiming("one")).await?;
    let task = bench.save(task.next().status(Completed, past(1)).claiming("two")).await?;
    same("pruned", bench.store.prune(past(2), 10).await?, 1)?;

    same("its head", bench.head("task").await?, None)?;
    same("its entries", bench.other.read(ALICE, &"task".into(), 0, 10).await?, None)?;
    for key in ["one", "two"] {
        same("its claim", bench.other.claim(ALICE, key).await?, None)?;
    }
    same("another task's claim", bench.other.claim(ALICE, "kept").await?, kept.write()?.claim)?;
    bench.lists(|query| query.state = Some(Completed), &[], 0).await?;
    bench.refuse("a late write", task.next()).await?;
    bench.save(bench.task("task").claiming("one")).await?;
    same("the entries of a new task with its ID", bench.entries("task").await?, ["first"])
}

async fn an_owners_bytes_follow_its_tasks_if_they_are_counted(bench: &Bench) -> Result<()> {
    let tens_of_kilobytes = async |owner| anyhow::Ok(bench.other.task_bytes(owner).await? / 10_000);
    let task = bench.save(bench.task("task").append([vec![b'x'; 10_000]])).await?;
    if bench.other.task_bytes(ALICE).await? == 0 {
        return Ok(());
    }
    same("after a write", [tens_of_kilobytes(ALICE).await?, tens_of_kilobytes(BOB).await?], [1, 0])?;
    let last = task.next().append([vec![b'x'; 20_000]]).status(Completed, past(1));
    bench.save(last.clone()).await?;
    bench.refuse("the same write again", last).await?;
    same("after another write", tens_of_kilobytes(ALICE).await?, 3)?;
    bench.store.prune(past(2), 10).await?;
    same("after pruning", bench.other.task_bytes(ALICE).await?, 0)
}
