//! Lists of an owner's tasks.

use anyhow::Result;
use futures::future::try_join_all;
use weave_a2a::{
    TaskState::{Completed, Failed, Working},
    Timestamp,
};
use weave_tasks::log::Query;

use super::{ALICE, BOB, Bench, ids};
use crate::contract::{Rule, named, past, same};

pub(super) const RULES: &[Rule<Bench>] = named![
    a_list_pages_by_falling_position,
    filters_narrow_a_list_and_its_total,
    a_list_follows_a_change_of_status,
    a_total_is_exact_from_any_moment,
];

impl Bench {
    pub(super) async fn lists(&self, narrow: impl Fn(&mut Query), tasks: &[&str], total: u64) -> Result<()> {
        let mut query = Query::default();
        query.limit = 100;
        narrow(&mut query);
        let listing = self.other.list(ALICE, &query).await?;
        same(&format!("{query:?}"), (&*ids(listing.heads()), listing.total()), (tasks, total))
    }
}

async fn a_list_pages_by_falling_position(bench: &Bench) -> Result<()> {
    bench.lists(|_| {}, &[], 0).await?;
    for (id, time) in [("a", 5), ("old", 4), ("a-z", 5), ("B", 5), ("0", 6), ("ab", 5)] {
        bench.save(bench.task(id).status(Working, past(time))).await?;
    }
    bench.lists(|_| {}, &["0", "ab", "a-z", "a", "B", "old"], 6).await?;
    bench.lists(|query| query.limit = 0, &[], 6).await?;
    bench.lists(|query| query.limit = 2, &["0", "ab"], 6).await?;
    for (time, id, page) in [(5, "ab", &["a-z", "a"][..]), (5, "a", &["B", "old"]), (4, "old", &[])] {
        bench.lists(|query| (query.below, query.limit) = (Some((past(time), id.into())), 2), page, 6).await?;
    }
    Ok(())
}

async fn filters_narrow_a_list_and_its_total(bench: &Bench) -> Result<()> {
    for (id, context, state, time) in
        [("a", "x", Working, 1), ("b", "x", Completed, 2), ("c", "X", Completed, 3), ("d", "x", Completed, 4)]
    {
        let task = bench.task(id).set("context", context).status(state, past(time));
        bench.save(task.clone().set("id", format!("bob-{id}")).set("owner", BOB)).await?;
        bench.save(task).await?;
    }
    bench.lists(|query| query.context = Some("x".into()), &["d", "b", "a"], 3).await?;
    bench.lists(|query| query.context = Some("%".into()), &[], 0).await?;
    bench.lists(|query| query.state = Some(Completed), &["d", "c", "b"], 3).await?;
    bench.lists(|query| query.state = Some(Failed), &[], 0).await?;
    bench.lists(|query| query.since = Some(past(3)), &["d", "c"], 2).await?;
    bench
        .lists(|query| (query.state, query.since) = (Some(Completed), Some(past(3))), &["d", "c"], 2)
        .await?;
    let both = |query: &mut Query| (query.context, query.state) = (Some("x".into()), Some(Completed));
    bench.lists(both, &["d", "b"], 2).await?;
    let all = |query: &mut Query| {
        both(query);
        (query.since, query.below) = (Some(past(2)), Some((past(4), "d".into())));
    };
    bench.lists(all, &["b"], 2).await
}

async fn a_list_follows_a_change_of_status(bench: &Bench) -> Result<()> {
    let older = bench.save(bench.task("a").status(Working, past(1))).await?;
    let newer = bench.save(bench.task("b").status(Working, past(2))).await?;
    bench.save(newer.next().append(["more"])).await?;
    bench.save(older.next().status(Completed, past(3))).await?;
    bench.refuse("a stale write", older.next().status(Failed, past(4))).await?;
    bench.lists(|_| {}, &["a", "b"], 2).await?;
    bench.lists(|query| query.state = Some(Working), &["b"], 1).await?;
    bench.lists(|query| query.state = Some(Completed), &["a"], 1).await?;
    bench.lists(|query| query.state = Some(Failed), &[], 0).await
}

/// A store may keep counts by period of time, so the tasks lie from a millisecond to a month apart.
async fn a_total_is_exact_from_any_moment(bench: &Bench) -> Result<()> {
    let aligned = (past(0).unix_millis() >> 32) << 32;
    let times: Vec<i64> =
        (0..32).flat_map(|power| [0, -1].map(|less| aligned + (1 << power) + less)).collect();
    let saves = times.iter().enumerate().map(|(number, time)| {
        bench.save(bench.task(&number.to_string()).status(Working, Timestamp::from_unix_millis(*time)))
    });
    try_join_all(saves).await?;
    for since in times.iter().flat_map(|time| [*time, time + 1]).chain([aligned - 1]) {
        let total = times.iter().filter(|time| since <= **time).count() as u64;
        let since = Some(Timestamp::from_unix_millis(since));
        bench.lists(|query| (query.since, query.limit) = (since, 0), &[], total).await?;
    }
    Ok(())
}
