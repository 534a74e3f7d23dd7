//! One kind of the egress listener's records.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::{Error, ErrorKind, Timestamp};
use weave_id::SpiffeId;
use weave_tasks::{Records, log::Written, records::Record};

use crate::seal;

/// Each try that fails is another writer's success.
const TRIES: usize = 64;

#[derive(Clone)]
pub(super) struct Shelf {
    records: Arc<dyn Records>,
    prefix: Arc<str>,
}

impl Shelf {
    /// Sidecars that share a store do not share shelves.
    pub(super) fn new(records: Arc<dyn Records>, kind: &str, own_id: &SpiffeId) -> Self {
        let prefix = format!("egress/v1/{}/{kind}", seal::digest(own_id.as_str().as_bytes()));
        Self { records, prefix: prefix.into() }
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        read(self.records.get(&self.key(name)).await?.as_ref())
    }

    /// Replaces a value with what `change` makes of it, and returns that. An equal value keeps its old expiry.
    pub(super) async fn change<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        lifetime: Option<Duration>,
        change: impl Fn(Option<T>) -> T,
    ) -> Result<T, Error> {
        let (key, until) = (self.key(name), lifetime.map(|lifetime| Timestamp::now().after(lifetime)));
        for _ in 0..TRIES {
            let old = self.records.get(&key).await?;
            let new = change(read(old.as_ref())?);
            let bytes = serde_json::to_vec(&new).map_err(Error::internal)?;
            if old.as_deref() == Some(&bytes[..])
                || self.records.swap(&key, old, Some(Record::new(bytes, until))).await? == Written::Saved
            {
                return Ok(new);
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "the store is busy; try again"))
    }

    /// A digest fits any store, whatever a peer has put in the name.
    fn key(&self, name: &str) -> String {
        format!("{}/{}", self.prefix, seal::digest(name.as_bytes()))
    }
}

fn read<T: DeserializeOwned>(bytes: Option<&Bytes>) -> Result<Option<T>, Error> {
    bytes.map(|bytes| serde_json::from_slice(bytes)).transpose().map_err(Error::internal)
}
