//! One key in the store, changed by compare-and-set through contention, outages and crashes.

use std::time::Duration;

use backon::BackoffBuilder;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weave_a2a::Timestamp;
use weave_tasks::{Run, log::Written, records::Record};

use super::{
    MemoryError,
    expiry::Reminder,
    receipt::Known,
    storage::{Holder, Storage, backoff, patiently},
};

const FORMAT: u32 = 1;
const MAX_CONFLICTS: usize = 200;
const REMEMBERED_WRITERS: usize = 16;

pub(super) struct Slot<'a> {
    pub(super) storage: &'a Storage,
    pub(super) run: &'a Run,
    pub(super) known: &'a Known,
    pub(super) key: String,
}

/// How long a value lasts from its write.
pub(super) enum Life {
    Endless,
    Fixed(Duration),
    /// That long, and then for as long as the reminder's holder is open.
    AtLeast(Duration, Reminder),
}

/// One write. Its ID is the same for every try.
pub(super) struct Write<'a> {
    pub(super) id: &'a str,
    pub(super) life: Life,
    /// Whether its task is given the value that it made.
    pub(super) gives_value: bool,
    /// The labels of the erasures that remove it.
    pub(super) erased_with: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// The latest writes, newest first. A write whose answer was lost looks for itself here.
    writers: Vec<String>,
    /// The first write since the key was last absent.
    #[serde(default)]
    creator: String,
    /// Set if the latest write is a durable task's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    durable: Option<Durable>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kept_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    erased_with: Vec<String>,
    value: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
struct Durable {
    task: Holder,
    gives_value: bool,
}

impl Slot<'_> {
    /// The value, as JSON.
    pub(super) async fn read(&self) -> Result<Option<String>, MemoryError> {
        Ok(self.fetch().await?.1.map(|stored| stored.value.get().to_owned()))
    }

    /// Stores and gives what `change` makes of the value, unless an earlier try has.
    pub(super) async fn write(
        &self,
        write: Write<'_>,
        change: impl Fn(Option<&str>) -> Result<String, MemoryError>,
    ) -> Result<String, MemoryError> {
        for pause in conflict_pauses() {
            let (expected, current) = self.fetch().await?;
            let value = current.as_ref().map(|stored| stored.value.get());
            let latest = current.as_ref().and_then(|stored| stored.writers.first());
            if let Some(value) = value.filter(|_| latest.is_some_and(|latest| latest == write.id)) {
                return Ok(value.to_owned());
            }
            if let Some(value) = self.own_receipt(write.id).await? {
                return Ok(value);
            }
            let json = change(value)?;
            if value.is_none_or(|value| json.len() > value.len()) {
                self.storage.check_quota(self.run.owner()).await?;
            }
            let record = self.record(&json, &write, current.as_ref()).await?;
            self.before_replacing(current.as_ref()).await?;
            let mut tries = 0;
            let swap = || {
                tries += 1;
                self.storage.records.swap(&self.key, expected.clone(), Some(record.clone()))
            };
            // After a try that failed, the conflict may be with that very try. A durable task has its receipt.
            if patiently(swap).await? == Written::Saved
                || (tries > 1 && !self.run.is_durable() && self.was_saved(write.id, latest).await?)
            {
                return Ok(json);
            }
            tokio::time::sleep(pause).await;
        }
        Err(MemoryError::Contended)
    }

    /// Removes the value that the first try found, with its later changes, and no value that was made since.
    pub(super) async fn clear(&self, id: &str) -> Result<(), MemoryError> {
        let mut target = self.own_receipt(id).await?;
        for pause in conflict_pauses() {
            let (expected, current) = self.fetch().await?;
            let found = serde_json::json!(current.as_ref().map(|stored| &stored.creator)).to_string();
            // A removal leaves nothing to name it, so its receipt comes first.
            if target.is_none() && self.run.is_durable() {
                self.storage.leave_receipt(self.known, &self.task(), id, &found).await?;
            }
            if *target.get_or_insert_with(|| found.clone()) != found || current.is_none() {
                return Ok(());
            }
            self.before_replacing(current.as_ref()).await?;
            let swap = || self.storage.records.swap(&self.key, expected.clone(), None);
            if patiently(swap).await? == Written::Saved {
                return Ok(());
            }
            tokio::time::sleep(pause).await;
        }
        Err(MemoryError::Contended)
    }

    async fn own_receipt(&self, id: &str) -> Result<Option<String>, MemoryError> {
        if self.run.is_durable() { self.storage.receipt(&self.task(), id).await } else { Ok(None) }
    }

    async fn before_replacing(&self, current: Option<&Stored>) -> Result<(), MemoryError> {
        if let Some(Stored { durable: Some(Durable { task, gives_value }), writers, value, .. }) = current
            && let Some(id) = writers.first().filter(|id| !self.known.journaled.lock().contains(*id))
            && self.storage.is_open(task).await?
        {
            let note = if *gives_value { value.get() } else { "" };
            self.storage.leave_receipt(self.known, task, id, note).await?;
        }
        // A run that stalled past its lease would find no receipt for what its successor has journaled.
        if self.run.is_durable() {
            self.run.check_lease().await?;
        }
        Ok(())
    }

    async fn record(
        &self,
        json: &str,
        write: &Write<'_>,
        over: Option<&Stored>,
    ) -> Result<Record, MemoryError> {
        let now = Timestamp::now();
        let (expires_at, kept_until) = match &write.life {
            Life::Endless => (None, None),
            Life::Fixed(time) => (Some(now.after(*time)), None),
            Life::AtLeast(time, reminder) => {
                self.known.remind(self.storage, reminder, now.after(*time)).await?;
                (None, Some(now.after(*time)))
            }
        };
        let earlier = over.into_iter().flat_map(|stored| stored.writers.iter().cloned());
        let stored = Stored {
            format: FORMAT,
            writers: std::iter::once(write.id.to_owned()).chain(earlier).take(REMEMBERED_WRITERS).collect(),
            creator: over.map_or(write.id, |stored| &stored.creator).to_owned(),
            durable: (self.run.is_durable())
                .then(|| Durable { task: self.task(), gives_value: write.gives_value }),
            kept_until,
            erased_with: write.erased_with.clone(),
            value: RawValue::from_string(json.to_owned()).map_err(MemoryError::NotJson)?,
        };
        let bytes = serde_json::to_vec(&stored).map_err(MemoryError::NotJson)?;
        Ok(Record::new(bytes, expires_at).owned_by(self.run.owner()))
    }

    /// Whether the write that came straight after `predecessor` was `writer`'s.
    async fn was_saved(&self, writer: &str, predecessor: Option<&String>) -> Result<bool, MemoryError> {
        let writers = self.fetch().await?.1.ok_or(MemoryError::InDoubt)?.writers;
        let since = match predecessor {
            Some(predecessor) => writers.iter().position(|other| other == predecessor),
            None => Some(writers.len()).filter(|&count| count < REMEMBERED_WRITERS),
        };
        let is_found = writers.iter().take(since.unwrap_or(REMEMBERED_WRITERS)).any(|other| other == writer);
        if is_found || since.is_some() { Ok(is_found) } else { Err(MemoryError::InDoubt) }
    }

    async fn fetch(&self) -> Result<(Option<Bytes>, Option<Stored>), MemoryError> {
        let Some(bytes) = self.storage.get(&self.key).await? else { return Ok((None, None)) };
        let stored = serde_json::from_slice::<Stored>(&bytes).ok().filter(|stored| stored.format == FORMAT);
        Ok((Some(bytes), Some(stored.ok_or(MemoryError::UnknownFormat)?)))
    }

    fn task(&self) -> Holder {
        Holder::Task { owner: self.run.owner().to_owned(), task: self.run.task_id().clone() }
    }
}

fn conflict_pauses() -> impl Iterator<Item = Duration> {
    backoff(Duration::from_millis(1), Duration::from_millis(100)).with_max_times(MAX_CONFLICTS).build()
}
