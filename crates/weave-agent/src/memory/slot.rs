//! One key in the store, changed by compare-and-set through contention and outages.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use weave_a2a::Timestamp;
use weave_tasks::{Records, StoreError, fingerprint, log::Written, records::Record};

use super::MemoryError;

const FORMAT: u32 = 1;
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);
const MAX_CONFLICTS: usize = 200;
const REMEMBERED_WRITERS: usize = 16;

pub(super) struct Slot<'a> {
    records: &'a dyn Records,
    key: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// The latest writes, newest first. A write whose answer was lost looks for itself here.
    writers: Vec<String>,
    value: Box<RawValue>,
}

impl<'a> Slot<'a> {
    pub(super) fn new(records: &'a dyn Records, key: String) -> Self {
        Self { records, key }
    }

    /// The value, as JSON.
    pub(super) async fn read(&self) -> Result<Option<String>, MemoryError> {
        Ok(Stored::parse(self.fetch().await?.as_deref())?.map(|stored| stored.value.get().to_owned()))
    }

    /// Stores and gives what `change` makes of the value. `writer` is the same for every try of one write.
    pub(super) async fn write(
        &self,
        writer: &str,
        ttl: Option<Duration>,
        change: impl Fn(Option<&str>) -> Result<String, MemoryError>,
    ) -> Result<String, MemoryError> {
        let writer = fingerprint(&json!(writer));
        for pause in conflict_pauses() {
            let expected = self.fetch().await?;
            let current = Stored::parse(expected.as_deref())?;
            let value = current.as_ref().map(|stored| stored.value.get());
            let earlier = current.as_ref().map_or(&[][..], |stored| &stored.writers);
            // An earlier run saved this write, and died before it could journal that.
            if let Some(value) = value.filter(|_| earlier.first() == Some(&writer)) {
                return Ok(value.to_owned());
            }
            let json = change(value)?;
            let record = Stored::record(&json, &writer, earlier, ttl)?;
            let mut tries = 0;
            let swap = || {
                tries += 1;
                self.records.swap(&self.key, expected.clone(), Some(record.clone()))
            };
            // After a try that failed, the conflict may be with that very try.
            if patiently(swap).await? == Written::Saved
                || (tries > 1 && self.was_saved(&writer, earlier.first()).await?)
            {
                return Ok(json);
            }
            tokio::time::sleep(pause).await;
        }
        Err(MemoryError::Contended)
    }

    pub(super) async fn clear(&self) -> Result<(), MemoryError> {
        for pause in conflict_pauses() {
            let Some(current) = self.fetch().await? else { return Ok(()) };
            let swap = || self.records.swap(&self.key, Some(current.clone()), None);
            if patiently(swap).await? == Written::Saved {
                return Ok(());
            }
            tokio::time::sleep(pause).await;
        }
        Err(MemoryError::Contended)
    }

    /// Whether the write that came straight after `predecessor` was `writer`'s.
    async fn was_saved(&self, writer: &str, predecessor: Option<&String>) -> Result<bool, MemoryError> {
        let writers = Stored::parse(self.fetch().await?.as_deref())?.ok_or(MemoryError::InDoubt)?.writers;
        let since = match predecessor {
            Some(predecessor) => writers.iter().position(|other| other == predecessor),
            None => Some(writers.len()).filter(|&count| count < REMEMBERED_WRITERS),
        };
        let is_found = writers.iter().take(since.unwrap_or(REMEMBERED_WRITERS)).any(|other| other == writer);
        if is_found || since.is_some() { Ok(is_found) } else { Err(MemoryError::InDoubt) }
    }

    async fn fetch(&self) -> Result<Option<Bytes>, StoreError> {
        patiently(|| self.records.get(&self.key)).await
    }
}

/// Waits out an outage of the store, for a time.
pub(super) async fn patiently<T, F>(attempt: impl FnMut() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let give_up = tokio::time::Instant::now() + OUTAGE_PATIENCE;
    let pauses = backoff(Duration::from_millis(20), Duration::from_secs(1)).without_max_times();
    let is_passing = |error: &StoreError| {
        matches!(error, StoreError::Unavailable(_)) && tokio::time::Instant::now() < give_up
    };
    attempt.retry(pauses).when(is_passing).await
}

impl Stored {
    fn parse(bytes: Option<&[u8]>) -> Result<Option<Self>, MemoryError> {
        let parse =
            |bytes| serde_json::from_slice::<Self>(bytes).ok().filter(|stored| stored.format == FORMAT);
        bytes.map(|bytes| parse(bytes).ok_or(MemoryError::UnknownFormat)).transpose()
    }

    fn record(
        json: &str,
        writer: &str,
        earlier: &[String],
        ttl: Option<Duration>,
    ) -> Result<Record, MemoryError> {
        let writers = std::iter::once(writer.to_owned()).chain(earlier.iter().cloned());
        let stored = Self {
            format: FORMAT,
            writers: writers.take(REMEMBERED_WRITERS).collect(),
            value: RawValue::from_string(json.to_owned()).map_err(MemoryError::NotJson)?,
        };
        let bytes = serde_json::to_vec(&stored).map_err(MemoryError::NotJson)?;
        Ok(Record::new(bytes, ttl.map(|ttl| Timestamp::now().after(ttl))))
    }
}

fn conflict_pauses() -> impl Iterator<Item = Duration> {
    backoff(Duration::from_millis(1), Duration::from_millis(100)).with_max_times(MAX_CONFLICTS).build()
}

fn backoff(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter()
}
