use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use weave_a2a::{TaskId, Timestamp, async_trait};
use weave_dev::contract::{self, Subject};
use weave_tasks::{
    MemoryRecords, MemoryStore, Records, SqliteStore, StoreError, TaskLog,
    log::{Claim, Head, Listing, Query, Write, Written},
    records::Record,
};

use self::Flaw::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_memory_stores_keep_the_contracts() {
    contract::task_log(async || Subject::single(MemoryStore::default())).await;
    contract::records(async || Subject::single(MemoryRecords::default())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sqlite_store_keeps_the_contracts() {
    let directory = tempfile::tempdir().unwrap();
    let mut files = (0..).map(|number| directory.path().join(format!("{number}.db")));
    let mut fresh = async || Subject::single(SqliteStore::open(files.next().unwrap()).await.unwrap());
    contract::task_log(&mut fresh).await;
    contract::records(&mut fresh).await;
}

#[tokio::test]
async fn a_flawed_task_log_is_told_which_rule_it_breaks() {
    let cases = [
        (ChecksThenWrites, "one_of_rival_writes_is_saved"),
        (DropsClaims, "a_key_is_claimed_with_its_write_or_not_at_all"),
        (FoldsCase, "another_owner_finds_nothing"),
        (CountsThePage, "a_list_pages_by_falling_position"),
        (NeverRetires, "a_leased_task_is_due_unless_its_runner_is_alive"),
        (PrunesEarly, "only_tasks_that_ended_before_the_moment_are_pruned"),
    ];
    let cases = cases.map(async |(flaw, rule)| {
        let report = report(contract::task_log(async || Subject::single(Flawed::new(flaw)))).await;
        assert!(report.contains(rule) && !report.contains("entries_keep_every_byte"), "{flaw:?}: {report}");
    });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn replicas_that_announce_nothing_break_the_contract() {
    let replicas = async || {
        let store = Flawed::new(Silent);
        Subject::replicas(store.clone(), store)
    };
    let report = report(contract::task_log(replicas)).await;
    assert!(
        report.ends_with("TaskLog:\n  replicas_hear_of_each_others_writes: the changes ended"),
        "{report}"
    );
}

#[tokio::test]
async fn flawed_records_are_told_which_rule_they_break() {
    let cases = [
        (ChecksThenWrites, "one_of_rival_swaps_is_saved"),
        (FoldsCase, "keys_are_compared_exactly"),
        (HasWildcards, "a_prefix_is_taken_literally"),
    ];
    let cases = cases.map(async |(flaw, rule)| {
        let report = report(contract::records(async || Subject::single(Flawed::new(flaw)))).await;
        assert!(report.contains(rule) && !report.contains("values_keep_every_byte"), "{flaw:?}: {report}");
    });
    futures::future::join_all(cases).await;
}

async fn report(suite: impl Future<Output = ()>) -> String {
    *AssertUnwindSafe(suite).catch_unwind().await.expect_err("the suite passed").downcast().unwrap()
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    ChecksThenWrites,
    DropsClaims,
    FoldsCase,
    CountsThePage,
    NeverRetires,
    PrunesEarly,
    HasWildcards,
    Silent,
}

#[derive(Clone)]
struct Flawed {
    flaw: Flaw,
    log: Arc<MemoryStore>,
    records: Arc<MemoryRecords>,
}

impl Flawed {
    fn new(flaw: Flaw) -> Self {
        Self { flaw, log: Arc::default(), records: Arc::default() }
    }

    fn name(&self, name: &str) -> String {
        if self.flaw == FoldsCase { name.to_lowercase() } else { name.to_owned() }
    }
}

#[async_trait]
impl TaskLog for Flawed {
    async fn write(&self, mut write: Write) -> Result<Written, StoreError> {
        write.claim.take_if(|_| self.flaw == DropsClaims);
        if self.flaw == ChecksThenWrites && write.claim.is_none() {
            let stored = self.log.head(write.head.owner(), write.head.id()).await?;
            if stored.map_or(0, |head| head.version()) == write.replaces {
                tokio::task::yield_now().await;
                return self.log.write(write).await.map(|_| Written::Saved);
            }
        }
        self.log.write(write).await
    }

    async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError> {
        self.log.head(&self.name(owner), task).await
    }

    async fn read(
        &self,
        owner: &str,
        task: &TaskId,
        skip: u64,
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, StoreError> {
        self.log.read(owner, task, skip, limit).await
    }

    async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError> {
        self.log.claim(owner, key).await
    }

    async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError> {
        let listing = self.log.list(owner, query).await?;
        let total = if self.flaw == CountsThePage { listing.heads().len() as u64 } else { listing.total() };
        Ok(Listing::new(listing.heads().to_vec(), total))
    }

    async fn renew(&self, runner: &str, lease: Duration) -> Result<(), StoreError> {
        if self.flaw == NeverRetires && lease.is_zero() {
            Ok(())
        } else {
            self.log.renew(runner, lease).await
        }
    }

    async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError> {
        self.log.due(limit).await
    }

    async fn awaiting_approval(&self, from: &TaskId, limit: usize) -> Result<Vec<Head>, StoreError> {
        self.log.awaiting_approval(from, limit).await
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.log.prune(before.after(Duration::from_millis((self.flaw == PrunesEarly).into())), limit).await
    }

    fn is_persistent(&self) -> bool {
        true
    }
}

#[async_trait]
impl Records for Flawed {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        self.records.get(&self.name(key)).await
    }

    async fn swap(
        &self,
        key: &str,
        mut expected: Option<Bytes>,
        new: Option<Record>,
    ) -> Result<Written, StoreError> {
        if self.flaw == ChecksThenWrites && self.records.get(key).await? == expected {
            tokio::task::yield_now().await;
            expected = self.records.get(key).await?;
        }
        self.records.swap(key, expected, new).await
    }

    async fn scan(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        let prefix = if self.flaw == HasWildcards { prefix.trim_end_matches('%') } else { prefix };
        self.records.scan(prefix, after, limit).await
    }
}
