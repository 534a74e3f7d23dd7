//! Writes, and reads of one task.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, future::try_join_all};
use serde_json::json;
use tokio::time::timeout;
use weave_tasks::log::{Change, Query};

use super::{ALICE, BOB, Bench, Draft};
use crate::contract::{MOMENT, RIVALS, Rule, every_byte, named, same, sole_winner};

pub(super) const RULES: &[Rule<Bench>] = named![
    a_head_comes_back_whole,
    entries_are_appended_and_read_by_position,
    entries_keep_every_byte,
    a_write_needs_the_stored_version,
    one_of_rival_writes_is_saved,
    a_conflict_spoils_no_other_write,
    another_owner_finds_nothing,
    a_key_is_claimed_with_its_write_or_not_at_all,
    a_key_is_unique_within_its_owner,
    one_of_rival_claims_is_saved,
    replicas_hear_of_each_others_writes,
];

async fn a_head_comes_back_whole(bench: &Bench) -> Result<()> {
    same("an unknown task", bench.head("task").await?, None)?;
    let request = json!({"text": "\0 \u{1f9f5} '\"\\", "count": u64::MAX, "fraction": 1.0});
    let first = bench.save(bench.task("task").asking(request).with_child().leased_to("runner")).await?;
    same("the first head", bench.head("task").await?, Some(first.head()?))?;
    let second = bench.save(first.next().set("lease", ())).await?;
    same("a head written with no entries", bench.head("task").await?, Some(second.head()?))
}

async fn entries_are_appended_and_read_by_position(bench: &Bench) -> Result<()> {
    let mut all = vec![Bytes::from("first")];
    all.extend((1..300).map(|number| Bytes::from(number.to_string())));
    let mut task = bench.save(bench.task("task")).await?;
    bench.save(bench.task("neighbour").append(["other"])).await?;
    for batch in [&all[1..3], &[], &all[3..]] {
        task = bench.save(task.next().append(batch.to_vec())).await?;
    }
    for (skip, limit) in [(0, 1000), (0, 1), (2, 11), (299, 5), (300, 5), (1000, 5), (0, 0)] {
        let expected = all.iter().skip(skip).take(limit).cloned().collect();
        let found = bench.other.read(ALICE, &"task".into(), skip as u64, limit).await?;
        same(&format!("up to {limit} entries after {skip}"), found, Some(expected))?;
    }
    same("an unknown task", bench.other.read(ALICE, &"unknown".into(), 0, 1).await?, None)
}

async fn entries_keep_every_byte(bench: &Bench) -> Result<()> {
    let entries = [every_byte(256), Bytes::new(), every_byte(8 << 20)];
    bench.save(bench.task("task").append(entries.clone())).await?;
    let found = bench.entries("task").await?;
    ensure!(found.get(1..) == Some(&entries), "a binary, an empty or an 8 MiB entry came back changed");
    Ok(())
}

async fn a_write_needs_the_stored_version(bench: &Bench) -> Result<()> {
    bench.refuse("replacing an unknown task", bench.task("task").next()).await?;
    same("the task after that", bench.head("task").await?, None)?;
    let first = bench.save(bench.task("task")).await?;
    bench.refuse("making it again", first.clone()).await?;
    let second = bench.save(first.next().append(["second"])).await?;
    bench.refuse("replacing an earlier version", first.next().append(["stale"])).await?;
    bench.refuse("replacing a later version", second.next().next().append(["early"])).await?;
    same("the head", bench.head("task").await?, Some(second.head()?))?;
    same("the entries", bench.entries("task").await?, ["first", "second"])
}

async fn one_of_rival_writes_is_saved(bench: &Bench) -> Result<()> {
    let (mut base, mut expected) = (bench.task("task"), vec!["first".to_owned()]);
    for _ in 0..4 {
        let rival = |rival: usize| base.clone().set("stamp", rival).append([rival.to_string()]);
        let winner = race(bench, rival).await?;
        expected.push(winner.to_string());
        same("the head", bench.head("task").await?, Some(rival(winner).head()?))?;
        same("the entries", &bench.entries("task").await?, &expected)?;
        base = rival(winner).next();
    }
    Ok(())
}

/// A store may commit several writes together.
async fn a_conflict_spoils_no_other_write(bench: &Bench) -> Result<()> {
    let taken = &bench.save(bench.task("taken").claiming("key")).await?;
    let writes = (0..RIVALS).map(|number| async move {
        let (good, bad) = (format!("good-{number}"), format!("bad-{number}"));
        tokio::try_join!(
            bench.refuse("a stale write", taken.clone()),
            bench.save(bench.task(&good)),
            bench.refuse("a taken key", bench.task(&bad).claiming("key")),
        )?;
        same("the saved task", bench.entries(&good).await?, ["first"])?;
        same("the refused task", bench.head(&bad).await?, None)
    });
    try_join_all(writes).await.map(drop)
}

async fn another_owner_finds_nothing(bench: &Bench) -> Result<()> {
    let task = bench.save(bench.task("task").claiming("key")).await?;
    let mut query = Query::default();
    query.limit = 10;
    for owner in [BOB, "", "%", &ALICE.to_uppercase(), &format!("{ALICE} "), &ALICE[..ALICE.len() - 1]] {
        same("the head", bench.other.head(owner, &"task".into()).await?, None)?;
        same("the entries", bench.other.read(owner, &"task".into(), 0, 10).await?, None)?;
        same("the claim", bench.other.claim(owner, "key").await?, None)?;
        let listing = bench.other.list(owner, &query).await?;
        same("tasks listed and counted", (listing.heads().len(), listing.total()), (0, 0))?;
    }
    bench.refuse("a write under another owner", task.next().set("owner", BOB).append(["stolen"])).await?;
    same("the head after that", bench.head("task").await?, Some(task.head()?))
}

async fn a_key_is_claimed_with_its_write_or_not_at_all(bench: &Bench) -> Result<()> {
    let first = bench.save(bench.task("task").claiming("one")).await?;
    bench.refuse("a new task with a taken key", bench.task("twin").claiming("one")).await?;
    same("the refused task", bench.head("twin").await?, None)?;
    bench.refuse("a further write with a taken key", first.next().append(["lost"]).claiming("one")).await?;
    bench.refuse("a stale write with a free key", first.clone().claiming("two")).await?;
    same("the refused write's key", bench.other.claim(ALICE, "two").await?, None)?;

    let second = bench.save(first.next().append(["second"]).claiming("two")).await?;
    same("the entries", bench.entries("task").await?, ["first", "second"])?;
    same("the first claim", bench.other.claim(ALICE, "one").await?, first.write()?.claim)?;
    same("the second claim", bench.other.claim(ALICE, "two").await?, second.write()?.claim)
}

async fn a_key_is_unique_within_its_owner(bench: &Bench) -> Result<()> {
    let names = [(ALICE, "key"), (BOB, "key"), (ALICE, "KEY"), (ALICE, "k%"), ("a", "/b"), ("a/", "b")];
    for (number, (owner, key)) in names.into_iter().enumerate() {
        let task = bench.save(bench.task(&number.to_string()).set("owner", owner).claiming(key)).await?;
        same(&format!("{owner}'s {key}"), bench.other.claim(owner, key).await?, task.write()?.claim)?;
    }
    Ok(())
}

async fn one_of_rival_claims_is_saved(bench: &Bench) -> Result<()> {
    let rival = |rival: usize| bench.task(&rival.to_string()).claiming("key");
    let winner = race(bench, rival).await?;
    same("the claim", bench.other.claim(ALICE, "key").await?, rival(winner).write()?.claim)?;
    for number in 0..RIVALS {
        same("whether a rival exists", bench.head(&number.to_string()).await?.is_some(), number == winner)?;
    }
    Ok(())
}

async fn replicas_hear_of_each_others_writes(bench: &Bench) -> Result<()> {
    if Arc::ptr_eq(&bench.store, &bench.other) {
        return Ok(());
    }
    ensure!(bench.store.is_persistent(), "a store that processes share must say that it is persistent");
    let mut changes = bench.other.changes();
    // A store may take a while to begin listening.
    let mut probe = bench.task("probe");
    loop {
        probe = bench.save(probe).await?.next();
        if let Ok(change) = timeout(MOMENT, changes.next()).await
            && change.context("the changes ended")? == Change::Task("probe".into())
        {
            break;
        }
    }
    // Nobody can follow a task before its first write, so that one need not be announced.
    let mut task = bench.save(bench.task("task")).await?.next();
    for version in 2..=4 {
        task = bench.save(task).await?.next();
        while changes.next().await.context("the changes ended")? != Change::Task("task".into()) {}
        same(
            "the version once announced",
            bench.head("task").await?.map(|head| head.version()),
            Some(version),
        )?;
    }
    Ok(())
}

async fn race(bench: &Bench, draft: impl Fn(usize) -> Draft) -> Result<usize> {
    let writes = (0..RIVALS).map(|rival| draft(rival).write()).collect::<Result<Vec<_>>>()?;
    sole_winner(|rival| {
        let (store, write) = ([&bench.store, &bench.other][rival % 2].clone(), writes[rival].clone());
        async move { store.write(write).await }
    })
    .await
}
