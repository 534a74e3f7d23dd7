//! Where everything lies in the hub's [`Records`]. Every key that an agent can cause a write to ends in a
//! digest of its verified ID, but for the pulse.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::{Error, Timestamp};
use weave_id::SpiffeId;
use weave_tasks::{
    Records,
    records::{self, Record},
};

/// Holds the format's version. Everything expires, so another version only needs another prefix.
const ROOT: &str = "activity/1";
const SCAN_PAGE: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Kind<'a> {
    Account,
    Runs,
    Allowed,
    Refused,
    Approvals,
    Part { trace_id: &'a str },
}

/// What to do with a value that was read.
pub(super) enum Change<T> {
    Keep,
    Put(T, Timestamp),
    Delete,
}

#[derive(Clone)]
pub(super) struct RecordTable(pub(super) Arc<dyn Records>);

impl Kind<'_> {
    pub(super) fn of(self, agent: &SpiffeId) -> String {
        self.prefix() + &digest(agent)
    }

    fn prefix(self) -> String {
        match self {
            Self::Account => format!("{ROOT}/account/"),
            Self::Runs => format!("{ROOT}/runs/"),
            Self::Allowed => format!("{ROOT}/allowed/"),
            Self::Refused => format!("{ROOT}/refused/"),
            Self::Approvals => format!("{ROOT}/approvals/"),
            Self::Part { trace_id } => format!("{ROOT}/part/{trace_id}/"),
        }
    }
}

impl RecordTable {
    pub(super) async fn get<T: DeserializeOwned>(&self, key: String) -> Result<Option<T>, Error> {
        Ok(self.0.get(&key).await?.and_then(|bytes| decode(&bytes)))
    }

    /// Reads, changes and writes back, again if another replica came between. Also gives the bytes written.
    pub(super) async fn update<T: Serialize + DeserializeOwned, R>(
        &self,
        key: String,
        change: impl Fn(Option<T>) -> Result<(Change<T>, R), Error>,
    ) -> Result<(R, usize), Error> {
        let change = |old: Option<&Bytes>| {
            Ok(match change(old.and_then(|old| decode(old)))? {
                (Change::Put(value, until), result) => {
                    let record =
                        Record::new(serde_json::to_vec(&value).map_err(Error::internal)?, Some(until));
                    let size = record.value.len();
                    (records::Change::Put(record), (result, size))
                }
                (Change::Delete, result) => (records::Change::Delete, (result, 0)),
                (Change::Keep, result) => (records::Change::Keep, (result, 0)),
            })
        };
        self.0.update(&key, change).await
    }

    pub(super) async fn delete(&self, key: String) -> Result<(), Error> {
        self.update::<serde_json::Value, ()>(key, |_| Ok((Change::Delete, ()))).await.map(drop)
    }

    /// Up to `limit` values of a kind.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind<'_>,
        limit: usize,
    ) -> Result<Vec<T>, Error> {
        let found = self.0.scan(&kind.prefix(), "", limit).await?;
        Ok(found.iter().filter_map(|(_, bytes)| decode(bytes)).collect())
    }

    /// Shows `visit` every value of a kind, and holds only a page of them at a time.
    pub(super) async fn walk<T: DeserializeOwned>(
        &self,
        kind: Kind<'_>,
        mut visit: impl FnMut(T),
    ) -> Result<(), Error> {
        let (prefix, mut after) = (kind.prefix(), String::new());
        loop {
            let mut page = self.0.scan(&prefix, &after, SCAN_PAGE).await?;
            page.iter().filter_map(|(_, bytes)| decode(bytes)).for_each(&mut visit);
            match (page.len() == SCAN_PAGE, page.pop()) {
                (true, Some((last, _))) => after = last,
                _ => return Ok(()),
            }
        }
    }

    /// A number that changes whenever any replica has taken records.
    pub(super) async fn pulse(&self) -> Result<u64, Error> {
        Ok(self.get(format!("{ROOT}/pulse")).await?.unwrap_or_default())
    }

    pub(super) async fn beat(&self) -> Result<(), Error> {
        let key = format!("{ROOT}/pulse");
        let old = self.0.get(&key).await?;
        // A conflict will do as well: then another changed it after our records were written.
        self.0.swap(&key, old, Some(Record::new(fastrand::u64(..).to_string(), None))).await?;
        Ok(())
    }
}

/// 32 hex digits, as an ID may be longer than a key.
pub(super) fn digest(agent: &SpiffeId) -> String {
    weave_tasks::fingerprint(&agent.as_str().into())
}

/// One unreadable value must not hide all the others, so it counts as absent.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value = serde_json::from_slice(bytes).ok();
    if value.is_none() {
        tracing::warn!("passed over a stored call record that cannot be read");
    }
    value
}
