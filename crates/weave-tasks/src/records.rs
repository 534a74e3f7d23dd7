//! Everything that is stored beside tasks: the [`Records`] trait, and its form in memory.

use std::{collections::BTreeMap, ops::Bound};

use bytes::Bytes;
use parking_lot::Mutex;
use weave_a2a::{Timestamp, async_trait};

use crate::{StoreError, log::Written};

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
}

/// A value and how long it lasts.
#[derive(Clone)]
#[non_exhaustive]
pub struct Record {
    /// The value.
    pub value: Bytes,
    /// When it goes; `None` keeps it until it is replaced.
    pub expires_at: Option<Timestamp>,
}

/// Records that live and die with the process. When they are full, they refuse.
pub struct MemoryRecords {
    max_bytes: usize,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    records: BTreeMap<String, Record>,
    bytes: usize,
}

impl Record {
    /// A value that lasts until `expires_at`.
    pub fn new(value: impl Into<Bytes>, expires_at: Option<Timestamp>) -> Self {
        Self { value: value.into(), expires_at }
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
        let Contents { records, bytes } = &mut *self.contents.lock();
        let size = |record: Option<&Record>| record.map_or(0, |record| record.size(key));
        if *bytes + size(new.as_ref()) > self.max_bytes {
            records.retain(|_, record| record.live_value().is_some());
            *bytes = records.iter().map(|(key, record)| record.size(key)).sum();
        }
        if records.get(key).and_then(Record::live_value) != expected {
            return Ok(Written::Conflict);
        }
        let total = *bytes - size(records.get(key)) + size(new.as_ref());
        if total > self.max_bytes {
            return Err(StoreError::Full);
        }
        *bytes = total;
        match new {
            Some(record) => records.insert(key.to_owned(), record),
            None => records.remove(key),
        };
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
            .filter_map(|(key, record)| Some((key.clone(), record.live_value()?)))
            .take(limit)
            .collect())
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
