//! Everything that is stored beside tasks: the [`Records`] trait, and its form in memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    ops::Bound,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use parking_lot::Mutex;
use weave_a2a::{Timestamp, async_trait};

use crate::{StoreError, log::Written};

/// Each try that fails is another writer's success.
const MAX_UPDATE_TRIES: usize = 64;
/// Evictable records may take this part of a [`MemoryRecords`].
const EVICTABLE_PART: usize = 8;

/// Keys with compare-and-set, expiry and listing by prefix.
///
/// A key is at most 1,024 bytes and holds no NUL. An expired record is absent for every purpose, and the
/// store reclaims its room by itself.
#[async_trait]
pub trait Records: Send + Sync + 'static {
    /// The key's value.
    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError>;

    /// Puts `new` in place of `expected`, if that is the key's value. `None` is absence, on either side.
    /// Returns only once the change is safe.
    async fn swap(
        &self,
        key: &str,
        expected: Option<Bytes>,
        new: Option<Record>,
    ) -> Result<Written, StoreError>;

    /// Up to `limit` keys that start with `prefix` and come after `after`, in the order of their bytes.
    async fn scan(&self, prefix: &str, after: &str, limit: usize)
    -> Result<Vec<(String, Bytes)>, StoreError>;

    /// About how many bytes the records with that [owner](Record::owner) take. Expired ones may count until their
    /// room is reclaimed. A store that does not count them sets no quota.
    async fn record_bytes(&self, _owner: &str) -> Result<u64, StoreError> {
        Ok(0)
    }
}

/// What an [update](trait.Records.html#method.update) makes of a key.
#[derive(Debug)]
pub enum Change {
    /// Leaves it as it is.
    Keep,
    /// Replaces its value.
    Put(Record),
    /// Removes it.
    Delete,
}

impl dyn Records {
    /// Reads a key, and swaps in what `change` makes of its value. If another writer comes between, it starts again.
    pub async fn update<T, E: From<StoreError>>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<&Bytes>) -> Result<(Change, T), E>,
    ) -> Result<T, E> {
        for _ in 0..MAX_UPDATE_TRIES {
            let old = self.get(key).await?;
            let (new, result) = match change(old.as_ref())? {
                (Change::Put(record), result) => (Some(record), result),
                (Change::Delete, result) if old.is_some() => (None, result),
                (Change::Delete | Change::Keep, result) => return Ok(result),
            };
            if self.swap(key, old, new).await? == Written::Saved {
                return Ok(result);
            }
        }
        Err(StoreError::Unavailable("a record keeps changing".into()).into())
    }

    /// Replaces whatever the key holds.
    pub async fn put(&self, key: &str, record: Record) -> Result<(), StoreError> {
        self.update(key, |_| Ok((Change::Put(record.clone()), ()))).await
    }
}

/// A value and how long it lasts.
#[derive(Clone)]
#[non_exhaustive]
pub struct Record {
    /// The value.
    pub value: Bytes,
    /// When it goes; `None` keeps it until it is replaced.
    pub expires_at: Option<Timestamp>,
    /// Whose quota it counts against. It has no say in who may read it.
    pub owner: Option<Arc<str>>,
    /// Set if it is [evictable](Self::evictable).
    pub eviction_group: Option<Arc<str>>,
}

/// Records that live and die with the process. They refuse when they are full, and when one owner
/// would have over a quarter of them. Evictable records share an eighth, and the largest group makes room.
pub struct MemoryRecords {
    max_bytes: usize,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    records: BTreeMap<Arc<str>, Record>,
    evictable: HashMap<Arc<str>, EvictionGroup>,
    /// The bytes and the name of each of those groups, so that the largest is last.
    by_size: BTreeSet<(usize, Arc<str>)>,
    evictable_bytes: usize,
    bytes: usize,
    by_owner: HashMap<Arc<str>, usize>,
}

#[derive(Default)]
struct EvictionGroup {
    /// The key and size of each record, in the order of their writes.
    writes: VecDeque<(Weak<str>, usize)>,
    bytes: usize,
}

impl Contents {
    fn put(&mut self, key: &str, new: Option<Record>) {
        if let Some(old) = self.records.remove(key) {
            self.bytes -= old.size(key);
            if let Some(owner) = &old.owner {
                match self.by_owner.get_mut(owner) {
                    Some(bytes) if *bytes > old.size(key) => *bytes -= old.size(key),
                    _ => drop(self.by_owner.remove(owner)),
                }
            }
        }
        let Some(new) = new else { return };
        self.bytes += new.size(key);
        if let Some(owner) = &new.owner {
            *self.by_owner.entry(owner.clone()).or_default() += new.size(key);
        }
        let key = Arc::<str>::from(key);
        if let Some(name) = &new.eviction_group {
            let (group, size) = (self.evictable.entry(name.clone()).or_default(), new.size(&key));
            group.writes.push_back((Arc::downgrade(&key), size));
            self.by_size.remove(&(group.bytes, name.clone()));
            group.bytes += size;
            self.by_size.insert((group.bytes, name.clone()));
            self.evictable_bytes += size;
        }
        self.records.insert(key, new);
    }

    /// The key of a record that was written again is gone, so the later record stays.
    fn evict_down_to(&mut self, max_bytes: usize) {
        while self.evictable_bytes > max_bytes
            && let Some((_, name)) = self.by_size.pop_last()
            && let Some(group) = self.evictable.get_mut(&name)
            && let Some((key, size)) = group.writes.pop_front()
        {
            group.bytes -= size;
            self.evictable_bytes -= size;
            if group.writes.is_empty() {
                self.evictable.remove(&name);
            } else {
                self.by_size.insert((group.bytes, name));
            }
            if let Some(key) = key.upgrade() {
                self.put(&key, None);
            }
        }
    }

    fn has_room(&self, key: &str, new: &Record, max_bytes: usize) -> bool {
        let old = self.records.get(key);
        let after = |bytes, old: Option<&Record>| bytes + new.size(key) - old.map_or(0, |old| old.size(key));
        let own =
            |owner| after(*self.by_owner.get(owner).unwrap_or(&0), old.filter(|old| old.owner == new.owner));
        after(self.bytes, old) <= max_bytes
            && new.owner.as_deref().is_none_or(|owner| own(owner) <= max_bytes / 4)
    }

    fn reclaim(&mut self) {
        let expired = self.records.iter().filter(|(_, record)| record.live_value().is_none());
        for key in expired.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.put(&key, None);
        }
    }
}

impl Record {
    /// A value that lasts until `expires_at`.
    pub fn new(value: impl Into<Bytes>, expires_at: Option<Timestamp>) -> Self {
        Self { value: value.into(), expires_at, owner: None, eviction_group: None }
    }

    /// Counts it against that owner's quota.
    #[must_use]
    pub fn owned_by(self, owner: &str) -> Self {
        Self { owner: Some(owner.into()), ..self }
    }

    /// Lets a store that is short of room drop it before it expires. The oldest records of the largest `group` go
    /// first, so that one caller cannot push out another's.
    #[must_use]
    pub fn evictable(self, group: &str) -> Self {
        Self { eviction_group: Some(group.into()), ..self }
    }

    fn live_value(&self) -> Option<Bytes> {
        self.expires_at.is_none_or(|expiry| Timestamp::now() < expiry).then(|| self.value.clone())
    }

    fn size(&self, key: &str) -> usize {
        size_of::<(String, Self)>() + key.len() + self.value.len()
    }
}

impl MemoryRecords {
    /// Records of at most `max_bytes` in all.
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, contents: Mutex::default() }
    }
}

/// 64 MiB.
impl Default for MemoryRecords {
    fn default() -> Self {
        Self::new(64 << 20)
    }
}

#[async_trait]
impl Records for MemoryRecords {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        Ok(self.contents.lock().records.get(key).and_then(Record::live_value))
    }

    async fn swap(
        &self,
        key: &str,
        expected: Option<Bytes>,
        new: Option<Record>,
    ) -> Result<Written, StoreError> {
        let contents = &mut *self.contents.lock();
        if contents.records.get(key).and_then(Record::live_value) != expected {
            return Ok(Written::Conflict);
        }
        if let Some(new) = new.as_ref().filter(|new| !contents.has_room(key, new, self.max_bytes)) {
            contents.reclaim();
            if !contents.has_room(key, new, self.max_bytes) {
                return Err(StoreError::Full);
            }
        }
        contents.put(key, new);
        contents.evict_down_to(self.max_bytes / EVICTABLE_PART);
        Ok(Written::Saved)
    }

    async fn scan(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let contents = self.contents.lock();
        let matching = contents
            .records
            .range::<str, _>((start, Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix));
        Ok(matching
            .filter_map(|(key, record)| Some((key.to_string(), record.live_value()?)))
            .take(limit)
            .collect())
    }

    async fn record_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        Ok(*self.contents.lock().by_owner.get(owner).unwrap_or(&0) as u64)
    }
}

impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Record").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for MemoryRecords {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryRecords").field("max_bytes", &self.max_bytes).finish_non_exhaustive()
    }
}
