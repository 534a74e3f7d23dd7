//! The rules of [`Records`].

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use weave_a2a::Timestamp;
use weave_tasks::{
    Records,
    log::Written::{self, Conflict, Saved},
    records::Record,
};

use super::{HOUR, MOMENT, Rule, eventually, every_byte, named, past, same, sole_winner};

pub(super) const RULES: &[Rule<Bench>] = named![
    a_swap_needs_the_expected_value,
    an_empty_value_is_not_absence,
    one_of_rival_swaps_is_saved,
    values_keep_every_byte,
    keys_are_compared_exactly,
    an_expired_record_is_absent,
    a_record_expires_when_its_time_comes,
    a_swap_replaces_the_expiry,
    a_scan_pages_in_byte_order,
    a_prefix_is_taken_literally,
    an_owners_bytes_follow_its_records_if_they_are_counted,
];

pub(super) struct Bench {
    pub(super) store: Arc<dyn Records>,
    pub(super) other: Arc<dyn Records>,
}

impl Bench {
    async fn swap(&self, expected: Option<&'static str>, new: Option<&'static str>) -> Result<Written> {
        let new = new.map(|value| Record::new(value, None));
        Ok(self.store.swap("key", expected.map(Bytes::from), new).await?)
    }

    /// Makes a record whose value is its key.
    async fn put(&self, key: &str, expires_at: Option<Timestamp>) -> Result<()> {
        let record = Record::new(key.to_owned(), expires_at);
        same(&format!("making {key:?}"), self.store.swap(key, None, Some(record)).await?, Saved)
    }

    async fn holds(&self, key: &str, value: Option<&str>) -> Result<()> {
        let found = self.other.get(key).await?;
        same(&format!("the value of {key:?}"), found, value.map(|value| Bytes::from(value.to_owned())))
    }

    async fn scans(&self, prefix: &str, after: &str, limit: usize, keys: &[&str]) -> Result<()> {
        let expected: Vec<_> =
            keys.iter().map(|key| (key.to_string(), Bytes::from(key.to_string()))).collect();
        let found = self.other.scan(prefix, after, limit).await?;
        same(&format!("up to {limit} under {prefix:?} after {after:?}"), found, expected)
    }
}

async fn a_swap_needs_the_expected_value(bench: &Bench) -> Result<()> {
    for (expected, new, outcome, left) in [
        (None, None, Saved, None),
        (Some("a"), Some("b"), Conflict, None),
        (Some("a"), None, Conflict, None),
        (None, Some("a"), Saved, Some("a")),
        (None, Some("b"), Conflict, Some("a")),
        (None, None, Conflict, Some("a")),
        (Some("A"), Some("b"), Conflict, Some("a")),
        (Some("b"), None, Conflict, Some("a")),
        (Some("a"), Some("a"), Saved, Some("a")),
        (Some("a"), Some("b"), Saved, Some("b")),
        (Some("b"), None, Saved, None),
    ] {
        same(&format!("swapping {expected:?} for {new:?}"), bench.swap(expected, new).await?, outcome)?;
        bench.holds("key", left).await?;
    }
    Ok(())
}

async fn an_empty_value_is_not_absence(bench: &Bench) -> Result<()> {
    same("expecting an empty value of no record", bench.swap(Some(""), Some("a")).await?, Conflict)?;
    same("saving an empty value", bench.swap(None, Some("")).await?, Saved)?;
    bench.holds("key", Some("")).await?;
    same("expecting absence", bench.swap(None, Some("a")).await?, Conflict)?;
    same("expecting the empty value", bench.swap(Some(""), None).await?, Saved)
}

async fn one_of_rival_swaps_is_saved(bench: &Bench) -> Result<()> {
    bench.put("expired", Some(past(0))).await?;
    bench.put("live", None).await?;
    for (key, expected) in [("absent", None), ("expired", None), ("live", Some("live"))] {
        let winner = sole_winner(|rival| {
            let store = [&bench.store, &bench.other][rival % 2].clone();
            let record = Record::new(rival.to_string(), None);
            async move { store.swap(key, expected.map(Bytes::from), Some(record)).await }
        });
        bench.holds(key, Some(&winner.await?.to_string())).await?;
    }
    Ok(())
}

async fn values_keep_every_byte(Bench { store, other }: &Bench) -> Result<()> {
    let value = every_byte(4 << 20);
    same("saving 4 MiB", store.swap("key", None, Some(Record::new(value.clone(), None))).await?, Saved)?;
    ensure!(other.get("key").await? == Some(value.clone()), "get changed the value");
    ensure!(other.scan("", "", 1).await? == [("key".to_owned(), value.clone())], "scan changed the value");
    let shorter = value.slice(..value.len() - 1);
    same("expecting all but the last byte", store.swap("key", Some(shorter), None).await?, Conflict)?;
    same("expecting the value", store.swap("key", Some(value), None).await?, Saved)
}

async fn keys_are_compared_exactly(bench: &Bench) -> Result<()> {
    let longest = ["a", "b"].map(|end| "k".repeat(1023) + end);
    let keys =
        ["key", "KEY", "key ", "k\u{e9}y", "ke\u{301}y", "'\"\\\n", "1", "01", &longest[0], &longest[1]];
    for key in keys {
        bench.put(key, None).await?;
    }
    for key in keys {
        bench.holds(key, Some(key)).await?;
    }
    bench.holds("k_y", None).await
}

async fn an_expired_record_is_absent(bench: &Bench) -> Result<()> {
    bench.put("key", Some(past(0))).await?;
    bench.put("live", Some(Timestamp::now().after(HOUR))).await?;
    bench.holds("key", None).await?;
    bench.holds("live", Some("live")).await?;
    bench.scans("", "", 1, &["live"]).await?;
    same("replacing its value", bench.swap(Some("key"), Some("new")).await?, Conflict)?;
    same("removing its value", bench.swap(Some("key"), None).await?, Conflict)?;
    same("expecting absence", bench.swap(None, Some("new")).await?, Saved)?;
    bench.holds("key", Some("new")).await
}

async fn a_record_expires_when_its_time_comes(bench: &Bench) -> Result<()> {
    bench.put("key", Some(Timestamp::now().after(MOMENT))).await?;
    eventually(async || Ok(bench.other.get("key").await?.is_none())).await?;
    bench.scans("", "", 1, &[]).await?;
    same("expecting absence", bench.swap(None, None).await?, Saved)
}

async fn a_swap_replaces_the_expiry(bench: &Bench) -> Result<()> {
    bench.put("key", Some(Timestamp::now().after(HOUR))).await?;
    let expired = Record::new("key", Some(past(0)));
    same("shortening its life", bench.store.swap("key", Some("key".into()), Some(expired)).await?, Saved)?;
    bench.holds("key", None).await
}

async fn a_scan_pages_in_byte_order(bench: &Bench) -> Result<()> {
    let keys = ["p/", "p/-z", "p/B", "p/a", "p/z", "p/\u{e9}", "p/\u{ffff}", "p/\u{10ffff}", "p/\u{10ffff}z"];
    for key in keys.iter().rev().chain(&["p", "p.", "p0", "q"]) {
        bench.put(key, None).await?;
    }
    bench.scans("p/", "", 100, &keys).await?;
    bench.scans("p/", "", 0, &[]).await?;
    bench.scans("p/", "a", 2, &keys[..2]).await?;
    bench.scans("p/", "p/", 2, &keys[1..3]).await?;
    bench.scans("p/", "p/C", 2, &keys[3..5]).await?;
    bench.scans("p/", "p/z", 100, &keys[5..]).await?;
    bench.scans("p/", "p0", 100, &[]).await?;
    bench.scans("p/\u{10ffff}", "", 100, &keys[7..]).await?;
    bench.scans("", "p/\u{10ffff}z", 100, &["p0", "q"]).await
}

async fn a_prefix_is_taken_literally(bench: &Bench) -> Result<()> {
    let prefixes =
        ["a%", "a_", "a\\", "a*", "a?", "a[b]", "ab", "AB", "a\u{e9}", "a\u{ea}", "a\u{d7ff}", "a\u{e000}"];
    for prefix in prefixes {
        bench.put(&format!("{prefix}/key"), None).await?;
    }
    for prefix in prefixes {
        bench.scans(prefix, "", 100, &[&format!("{prefix}/key")]).await?;
    }
    Ok(())
}

async fn an_owners_bytes_follow_its_records_if_they_are_counted(
    Bench { store, other }: &Bench,
) -> Result<()> {
    let mut value = None;
    for (owner, length, counts) in [("ann", 10_000, [1, 0]), ("ann", 30_000, [3, 0]), ("ben", 20_000, [0, 2])]
    {
        let new = Record::new(every_byte(length), None).owned_by(owner);
        same(
            "a swap",
            store.swap("key", value.replace(every_byte(length)), Some(new.clone())).await?,
            Saved,
        )?;
        same("a stale swap", store.swap("key", None, Some(new)).await?, Conflict)?;
        let found = [other.record_bytes("ann").await?, other.record_bytes("ben").await?];
        if found == [0, 0] && length == 10_000 {
            return Ok(());
        }
        same("tens of kilobytes", found.map(|bytes| bytes / 10_000), counts)?;
    }
    store.swap("key", value, None).await?;
    same("after a removal", [other.record_bytes("ann").await?, other.record_bytes("ben").await?], [0, 0])
}
