//! Standing in records, which change one key at a time.
//!
//! A change is made by one swap of the head, which holds it and numbers it. That orders the changes of all
//! replicas. Whoever makes the next change first copies the head's to its subject's own record.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;
use weave_tasks::{Records, StoreError, log::Written};

use super::{table::Position, wire::Standing};
use crate::stored::{self, Scan};

const HEAD: &str = "hub/standing-head";
const SUBJECTS: &str = "hub/standing/";
/// How long a standing that was emptied is kept, so that watchers learn of it.
pub(super) const EMPTY_LIFETIME: Duration = Duration::from_secs(3600);

pub(super) struct Store(pub(super) Arc<dyn Records>);

/// A standing, and the number of the change that made it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) sequence: u64,
    pub(super) standing: Standing,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    /// Tells this store's numbers from those of one that it has replaced.
    pub(super) epoch: String,
    pub(super) last: Entry,
}

/// The head as it was read.
pub(super) struct Found {
    bytes: Option<Bytes>,
    pub(super) head: Option<Head>,
}

impl Entry {
    pub(super) fn expires_at(&self) -> Option<Timestamp> {
        self.standing.is_empty().then(|| self.standing.changed_at.after(EMPTY_LIFETIME))
    }
}

impl Found {
    pub(super) fn position(&self) -> Position {
        let at = |head: &Head| Position { epoch: head.epoch.clone(), sequence: head.last.sequence };
        self.head.as_ref().map(at).unwrap_or_default()
    }
}

impl Store {
    pub(super) async fn head(&self) -> Result<Found, StoreError> {
        let (bytes, head) = stored::read(&*self.0, HEAD).await?;
        Ok(Found { bytes, head })
    }

    /// With a head that was read before, this is all standing. An unreadable record is an error, as it may be a
    /// suspension.
    pub(super) async fn settled(&self) -> Result<Vec<Entry>, StoreError> {
        let (mut scan, mut entries) = (Scan::new(&*self.0, SUBJECTS), Vec::new());
        while let Some(page) = scan.next().await? {
            for bytes in page {
                entries.push(stored::decode(&bytes)?);
            }
        }
        Ok(entries)
    }

    /// False if another change came after `found`.
    pub(super) async fn append(&self, found: Found, new: &Head) -> Result<bool, StoreError> {
        if let Some(head) = &found.head
            && !self.settle(&head.last).await?
        {
            return Ok(false);
        }
        Ok(self.0.swap(HEAD, found.bytes, Some(stored::encode(new, None)?)).await? == Written::Saved)
    }

    async fn settle(&self, entry: &Entry) -> Result<bool, StoreError> {
        let key = stored::key(SUBJECTS, &entry.standing.subject);
        let (bytes, present) = stored::read::<Entry>(&*self.0, &key).await?;
        if present.is_some_and(|present| present.sequence >= entry.sequence) {
            return Ok(true);
        }
        Ok(self.0.swap(&key, bytes, Some(stored::encode(entry, entry.expires_at())?)).await?
            == Written::Saved)
    }
}
