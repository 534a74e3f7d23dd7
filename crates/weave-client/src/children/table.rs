//! One kind of the records that an agent keeps about its calls.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::{Error, Timestamp};
use weave_guard::jws;
use weave_id::SpiffeId;
use weave_tasks::{
    Records,
    records::{Change, Record},
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const SCANNED_AT_ONCE: usize = 256;

/// A value in a [`RecordTable`].
pub trait Row: Clone + PartialEq + Serialize + DeserializeOwned {
    /// For how many days it is kept after a change. `None` is for ever.
    fn days_kept(&self) -> Option<u32>;

    /// Whose it is, if a store that is short of room may drop it.
    fn evictable_of(&self) -> Option<&str> {
        None
    }

    /// Whose quota it counts against, if anybody's.
    fn charged_to(&self) -> Option<&str> {
        None
    }
}

/// One agent's records of one kind, each under a name.
#[derive(Clone)]
pub struct RecordTable {
    records: Arc<dyn Records>,
    prefix: Arc<str>,
}

impl RecordTable {
    /// Agents that share a store do not share records.
    pub fn new(records: Arc<dyn Records>, kind: &str, own_id: &SpiffeId) -> Self {
        let prefix = format!("egress/v1/{}/{kind}/", jws::digest(own_id.as_str().as_bytes()));
        Self { records, prefix: prefix.into() }
    }

    /// The row of that name.
    pub async fn get<T: Row>(&self, name: &str) -> Result<Option<T>, Error> {
        read(self.records.get(&self.key(name)).await?.as_ref())
    }

    /// Replaces a row with what `change` makes of it, and returns that. An equal row keeps its old expiry.
    pub async fn change<T: Row>(&self, name: &str, change: impl Fn(Option<T>) -> T) -> Result<T, Error> {
        let change = |old: Option<&Bytes>| {
            let old = read(old)?;
            let new = change(old.clone());
            Ok((difference(old.as_ref(), Some(&new))?, new))
        };
        self.records.update(&self.key(name), change).await
    }

    /// Like [`change`](Self::change), but a row that is not there stays away. `None` removes the row.
    pub async fn revise<T: Row>(&self, name: &str, revise: impl Fn(T) -> Option<T>) -> Result<(), Error> {
        self.records.update(&self.key(name), |old| Ok((revision(old, &revise)?, ()))).await
    }

    /// [Revises](Self::revise) every row. It reads the whole table.
    pub async fn revise_all<T: Row>(&self, revise: impl Fn(T) -> Option<T>) -> Result<(), Error> {
        let mut after = String::new();
        loop {
            let page = self.records.scan(&self.prefix, &after, SCANNED_AT_ONCE).await?;
            if page.is_empty() {
                return Ok(());
            }
            for (key, value) in page {
                if !matches!(revision(Some(&value), &revise)?, Change::Keep) {
                    self.records.update(&key, |old| Ok::<_, Error>((revision(old, &revise)?, ()))).await?;
                }
                after = key;
            }
        }
    }

    /// A digest fits any store, whatever a peer has put in the name.
    fn key(&self, name: &str) -> String {
        format!("{}{}", self.prefix, jws::digest(name.as_bytes()))
    }
}

/// The day since 1970. A row that holds it is written, and so kept longer, once a day at most.
pub fn today() -> i64 {
    Timestamp::now().unix_millis() / DAY.as_millis() as i64
}

fn revision<T: Row>(old: Option<&Bytes>, revise: impl Fn(T) -> Option<T>) -> Result<Change, Error> {
    let old = read::<T>(old)?;
    difference(old.as_ref(), old.clone().and_then(revise).as_ref())
}

fn difference<T: Row>(old: Option<&T>, new: Option<&T>) -> Result<Change, Error> {
    let row = match new {
        _ if old == new => return Ok(Change::Keep),
        None => return Ok(Change::Delete),
        Some(row) => row,
    };
    let until = row.days_kept().map(|days| Timestamp::now().after(DAY * days));
    let mut record = Record::new(serde_json::to_vec(row).map_err(Error::internal)?, until);
    (record.eviction_group, record.owner) =
        (row.evictable_of().map(Into::into), row.charged_to().map(Into::into));
    Ok(Change::Put(record))
}

fn read<T: Row>(bytes: Option<&Bytes>) -> Result<Option<T>, Error> {
    bytes.map(|bytes| serde_json::from_slice(bytes)).transpose().map_err(Error::internal)
}
