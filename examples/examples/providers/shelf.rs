use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use weave::{
    a2a::{TaskId, Timestamp, async_trait},
    tasks::{
        Records, StoreError, TaskLog,
        log::{Claim, Head, Listing, Query, Write, Written},
        records::Record,
    },
};

/// The simplest store that passes the contract suites. Where it scans, a real one needs an index; where it
/// locks, a transaction; and it needs a bound on its size.
#[derive(Default)]
pub(crate) struct Shelf {
    tasks: Mutex<BTreeMap<TaskId, Folder>>,
    runners: Mutex<HashMap<String, Timestamp>>,
    records: Mutex<BTreeMap<String, Record>>,
}

struct Folder {
    head: Head,
    entries: Vec<Bytes>,
    claims: Vec<Claim>,
}

impl Shelf {
    /// How many tasks and how many records it holds.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.tasks.lock().len(), self.records.lock().len())
    }

    fn heads(&self, fits: impl Fn(&Head) -> bool, limit: usize) -> Vec<Head> {
        let tasks = self.tasks.lock();
        tasks.values().map(|folder| &folder.head).filter(|head| fits(head)).take(limit).cloned().collect()
    }

    fn owned<T>(&self, owner: &str, task: &TaskId, read: impl FnOnce(&Folder) -> T) -> Option<T> {
        self.tasks.lock().get(task).filter(|folder| folder.head.owner() == owner).map(read)
    }
}

#[async_trait]
impl TaskLog for Shelf {
    async fn write(
        &self,
        Write { replaces, head, entries, claim, .. }: Write,
    ) -> Result<Written, StoreError> {
        let mut tasks = self.tasks.lock();
        let before = tasks.get(head.id()).map(|folder| &folder.head);
        if before.map_or(0, Head::version) != replaces
            || before.is_some_and(|before| before.owner() != head.owner())
            || claim.as_ref().is_some_and(|claim| claimed(&tasks, head.owner(), claim.key()).is_some())
        {
            return Ok(Written::Conflict);
        }
        let empty = || Folder { head: head.clone(), entries: Vec::new(), claims: Vec::new() };
        let folder = tasks.entry(head.id().clone()).or_insert_with(empty);
        folder.entries.extend(entries);
        folder.claims.extend(claim);
        folder.head = head;
        Ok(Written::Saved)
    }

    async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError> {
        Ok(self.owned(owner, task, |folder| folder.head.clone()))
    }

    async fn read(
        &self,
        owner: &str,
        task: &TaskId,
        skip: u64,
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, StoreError> {
        let skip = skip.try_into().unwrap_or(usize::MAX);
        Ok(self.owned(owner, task, |folder| folder.entries.iter().skip(skip).take(limit).cloned().collect()))
    }

    async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError> {
        Ok(claimed(&self.tasks.lock(), owner, key))
    }

    async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError> {
        let fits = |head: &Head| {
            head.owner() == owner
                && query.context.as_ref().is_none_or(|context| context == head.context())
                && query.state.is_none_or(|state| state == head.state())
                && query.since.is_none_or(|since| since <= head.list_position().0)
        };
        let mut heads = self.heads(fits, usize::MAX);
        let total = heads.len() as u64;
        heads.retain(|head| query.below.as_ref().is_none_or(|(time, id)| head.list_position() < (*time, id)));
        heads.sort_by(|a, b| b.list_position().cmp(&a.list_position()));
        heads.truncate(query.limit);
        Ok(Listing::new(heads, total))
    }

    async fn renew(&self, runner: &str, lease: Duration) -> Result<(), StoreError> {
        self.runners.lock().insert(runner.into(), Timestamp::now().after(lease));
        Ok(())
    }

    async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError> {
        let (runners, now) = (self.runners.lock(), Timestamp::now());
        let is_dead = |runner: &str| runners.get(runner).is_none_or(|until| *until <= now);
        let is_due =
            |head: &Head| head.runner().is_some_and(is_dead) || head.wake_at().is_some_and(|at| at <= now);
        Ok(self.heads(is_due, limit))
    }

    async fn awaiting_approval(&self, from: &TaskId, limit: usize) -> Result<Vec<Head>, StoreError> {
        Ok(self.heads(|head| head.id() >= from && head.awaits_approval(), limit))
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        let is_old = |_: &TaskId, folder: &mut Folder| folder.head.ended_at().is_some_and(|at| at < before);
        Ok(self.tasks.lock().extract_if(.., is_old).take(limit).count())
    }

    fn is_persistent(&self) -> bool {
        false
    }
}

#[async_trait]
impl Records for Shelf {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        Ok(self.records.lock().get(key).and_then(live))
    }

    async fn swap(
        &self,
        key: &str,
        expected: Option<Bytes>,
        new: Option<Record>,
    ) -> Result<Written, StoreError> {
        let mut records = self.records.lock();
        records.retain(|_, record| live(record).is_some());
        if records.get(key).and_then(live) != expected {
            return Ok(Written::Conflict);
        }
        records.remove(key);
        records.extend(new.map(|record| (key.into(), record)));
        Ok(Written::Saved)
    }

    async fn scan(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        let records = self.records.lock();
        let fitting = records.iter().filter(|(key, _)| key.starts_with(prefix) && key.as_str() > after);
        Ok(fitting.filter_map(|(key, record)| Some((key.clone(), live(record)?))).take(limit).collect())
    }
}

fn claimed(tasks: &BTreeMap<TaskId, Folder>, owner: &str, key: &str) -> Option<Claim> {
    let owned = tasks.values().filter(|folder| folder.head.owner() == owner);
    owned.flat_map(|folder| &folder.claims).find(|claim| claim.key() == key).cloned()
}

fn live(record: &Record) -> Option<Bytes> {
    record.expires_at.is_none_or(|expiry| Timestamp::now() < expiry).then(|| record.value.clone())
}
