//! How accounts lie in [`Records`], which can change only one key at a time.
//!
//! An account's record holds its total and its latest entry, so one swap changes both. Before the next change
//! displaces that entry, it is filed in a record of its own. No record grows, and no key is forgotten.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::Mutex;
use weave_guard::jws;
use weave_tasks::{Records, StoreError, log::Written, records::Record};

use super::{Account, BudgetError};

const QUEUES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(60);
const OUTAGE_RETRIES: usize = 5;
const ERASED_AT_ONCE: usize = 256;

pub(super) struct Book {
    records: Arc<dyn Records>,
    /// This process's writers take turns, so a swap can lose only to another replica.
    queues: [Mutex<()>; QUEUES],
    hasher: RandomState,
}

/// One reservation in one account.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) reserved: u64,
    pub(super) standing: EntryState,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum EntryState {
    /// With the attempt that may undo it, while no other has seen it.
    Held {
        only_by: Option<String>,
    },
    Settled(u64),
    Undone,
}

/// An account's record after one change. A copy of it is what gets filed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    number: u64,
    /// Wide enough that no settlement can overflow it.
    charged: u128,
    entry_key: String,
    entry: Entry,
}

/// An account, and one key's entry in it.
struct Reading {
    latest: Option<(Bytes, Line)>,
    entry_key: String,
    entry: Option<Entry>,
}

/// What to make of an entry, given what the account has left. `None` leaves it as it is.
pub(super) trait Change: Fn(Option<&Entry>, u64) -> Result<Option<Entry>, BudgetError> {}
impl<F: Fn(Option<&Entry>, u64) -> Result<Option<Entry>, BudgetError>> Change for F {}

impl Book {
    pub(super) fn new(records: Arc<dyn Records>) -> Self {
        Self { records, queues: std::array::from_fn(|_| Mutex::new(())), hasher: RandomState::new() }
    }

    pub(super) async fn remaining(&self, account: &Account) -> Result<u64, BudgetError> {
        Ok(left(account, charged(&bounded(patiently(|| self.get(&account.key))).await?)))
    }

    /// Fails as `change` would, and writes nothing.
    pub(super) async fn look(
        &self,
        account: &Account,
        key: &str,
        change: impl Change,
    ) -> Result<(), BudgetError> {
        let Reading { latest, entry, .. } = bounded(patiently(|| self.read(account, key))).await?;
        change(entry.as_ref(), left(account, charged(&latest))).map(drop)
    }

    /// Gives the entry as it then is. `change` may meet its own result, if the store's answer was lost.
    pub(super) async fn change(
        &self,
        account: &Account,
        key: &str,
        change: impl Change,
    ) -> Result<Option<Entry>, BudgetError> {
        let queue = &self.queues[self.hasher.hash_one(&account.key) as usize % QUEUES];
        bounded(patiently(|| async {
            let _turn = queue.lock().await;
            // Each conflict is another writer's success, so there is no need to back off.
            loop {
                let Reading { latest, entry_key, entry } = self.read(account, key).await?;
                let total = charged(&latest);
                let Some(new) = change(entry.as_ref(), left(account, total))? else { return Ok(entry) };
                if let Some((bytes, line)) = &latest {
                    self.file(account, bytes, line).await?;
                }
                let line = Line {
                    number: latest.as_ref().map_or(0, |(_, line)| line.number + 1),
                    charged: total.saturating_sub(entry.as_ref().map_or(0, Entry::charge)) + new.charge(),
                    entry_key,
                    entry: new,
                };
                let bytes = serde_json::to_vec(&line).map_err(|_| BudgetError::UnknownFormat)?;
                if self.put(account, &account.key, latest, bytes.into()).await? == Written::Saved {
                    return Ok(Some(line.entry));
                }
            }
        }))
        .await
    }

    /// The keys of an account's entries start with its own.
    pub(super) async fn erase(&self, account: &Account) -> Result<(), StoreError> {
        loop {
            let page = self.records.scan(&account.key, "", ERASED_AT_ONCE).await?;
            if page.is_empty() {
                return Ok(());
            }
            for (key, value) in page {
                let _ = self.records.swap(&key, Some(value), None).await?;
            }
        }
    }

    /// The account is read first: whatever it had displaced by then is filed already.
    async fn read(&self, account: &Account, key: &str) -> Result<Reading, BudgetError> {
        let entry_key = format!("{}/{}", account.key, jws::digest(key.as_bytes()));
        let latest = self.get::<Line>(&account.key).await?;
        let entry = match &latest {
            Some((_, line)) if line.entry_key == entry_key => Some(line.entry.clone()),
            Some(_) => self.get::<Line>(&entry_key).await?.map(|(_, line)| line.entry),
            None => None,
        };
        Ok(Reading { latest, entry_key, entry })
    }

    async fn file(&self, account: &Account, bytes: &Bytes, line: &Line) -> Result<(), BudgetError> {
        loop {
            let filed = self.get::<Line>(&line.entry_key).await?;
            if filed.as_ref().is_some_and(|(_, filed)| filed.number >= line.number)
                || self.put(account, &line.entry_key, filed, bytes.clone()).await? == Written::Saved
            {
                return Ok(());
            }
        }
    }

    async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<(Bytes, T)>, BudgetError> {
        let Some(bytes) = self.records.get(key).await? else { return Ok(None) };
        let value = serde_json::from_slice(&bytes).map_err(|_| BudgetError::UnknownFormat)?;
        Ok(Some((bytes, value)))
    }

    async fn put(
        &self,
        account: &Account,
        key: &str,
        old: Option<(Bytes, Line)>,
        new: Bytes,
    ) -> Result<Written, StoreError> {
        let record = Record::new(new, Some(account.expires_at()));
        self.records.swap(key, old.map(|(bytes, _)| bytes), Some(record)).await
    }
}

impl Entry {
    fn charge(&self) -> u128 {
        match self.standing {
            EntryState::Held { .. } => self.reserved.into(),
            EntryState::Settled(actual) => actual.into(),
            EntryState::Undone => 0,
        }
    }
}

fn charged(latest: &Option<(Bytes, Line)>) -> u128 {
    latest.as_ref().map_or(0, |(_, line)| line.charged)
}

fn left(account: &Account, charged: u128) -> u64 {
    account.limit.saturating_sub(charged.try_into().unwrap_or(u64::MAX))
}

/// Rides out a lost connection, but keeps no caller waiting through a long outage.
async fn patiently<T, F>(attempt: impl FnMut() -> F) -> Result<T, BudgetError>
where
    F: Future<Output = Result<T, BudgetError>>,
{
    let pauses =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(40)).with_max_times(OUTAGE_RETRIES);
    attempt.retry(pauses).when(|error| matches!(error, BudgetError::Store(StoreError::Unavailable(_)))).await
}

async fn bounded<T>(work: impl Future<Output = Result<T, BudgetError>>) -> Result<T, BudgetError> {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or(Err(BudgetError::TimedOut))
}
