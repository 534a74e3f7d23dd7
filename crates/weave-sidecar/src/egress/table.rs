//! One kind of the egress listener's records.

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

/// A value in a [`RecordTable`].
pub(super) trait Row: Serialize + DeserializeOwned {
    /// Whose it is, if a store that is short of room may drop it.
    fn evictable_of(&self) -> Option<&str> {
        None
    }
}

impl Row for [u8; 32] {}

#[derive(Clone)]
pub(super) struct RecordTable {
    records: Arc<dyn Records>,
    prefix: Arc<str>,
}

impl RecordTable {
    /// Sidecars that share a store do not share records.
    pub(super) fn new(records: Arc<dyn Records>, kind: &str, own_id: &SpiffeId) -> Self {
        let prefix = format!("egress/v1/{}/{kind}", jws::digest(own_id.as_str().as_bytes()));
        Self { records, prefix: prefix.into() }
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        read(self.records.get(&self.key(name)).await?.as_ref())
    }

    /// Replaces a value with what `change` makes of it, and returns that. An equal value keeps its old expiry.
    pub(super) async fn change<T: Row>(
        &self,
        name: &str,
        lifetime: Option<Duration>,
        change: impl Fn(Option<T>) -> T,
    ) -> Result<T, Error> {
        let (key, until) = (self.key(name), lifetime.map(|lifetime| Timestamp::now().after(lifetime)));
        let change = |old: Option<&Bytes>| {
            let new = change(read(old)?);
            let bytes = serde_json::to_vec(&new).map_err(Error::internal)?;
            let mut record = Record::new(bytes, until);
            record.eviction_group = new.evictable_of().map(Into::into);
            Ok((if old == Some(&record.value) { Change::Keep } else { Change::Put(record) }, new))
        };
        self.records.update(&key, change).await
    }

    /// A digest fits any store, whatever a peer has put in the name.
    fn key(&self, name: &str) -> String {
        format!("{}/{}", self.prefix, jws::digest(name.as_bytes()))
    }
}

fn read<T: DeserializeOwned>(bytes: Option<&Bytes>) -> Result<Option<T>, Error> {
    bytes.map(|bytes| serde_json::from_slice(bytes)).transpose().map_err(Error::internal)
}
