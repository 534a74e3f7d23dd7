//! How the registry and standing are kept in records.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use weave_a2a::Timestamp;
use weave_id::SpiffeId;
use weave_tasks::{Records, StoreError, records::Record};

const FORMAT: u32 = 1;
const SCAN_PAGE: usize = 500;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    value: T,
}

/// The pages of records under a prefix.
pub(crate) struct Scan<'a> {
    records: &'a dyn Records,
    prefix: &'static str,
    /// `None` once the end is reached.
    after: Option<String>,
}

/// An ID may be longer than a key, so its digest stands for it.
pub(crate) fn key(prefix: &str, id: &SpiffeId) -> String {
    format!("{prefix}{}", weave_tasks::fingerprint(&id.as_str().into()))
}

pub(crate) fn encode(value: &impl Serialize, expires_at: Option<Timestamp>) -> Result<Record, StoreError> {
    let json = serde_json::to_vec(&Envelope { format: FORMAT, value }).map_err(corrupt)?;
    Ok(Record::new(json, expires_at))
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    match serde_json::from_slice(bytes).map_err(corrupt)? {
        Envelope { format: FORMAT, value } => Ok(value),
        Envelope { format, .. } => {
            Err(StoreError::Corrupt(format!("a hub record has format {format}").into()))
        }
    }
}

/// A record's bytes, to swap against, and what they say.
pub(crate) async fn read<T: DeserializeOwned>(
    records: &dyn Records,
    key: &str,
) -> Result<(Option<Bytes>, Option<T>), StoreError> {
    let bytes = records.get(key).await?;
    let value = bytes.as_deref().map(decode).transpose()?;
    Ok((bytes, value))
}

/// For a write that lost every race.
pub(crate) fn contended() -> StoreError {
    StoreError::Unavailable("too many writers of one hub record".into())
}

impl<'a> Scan<'a> {
    pub(crate) fn new(records: &'a dyn Records, prefix: &'static str) -> Self {
        Self { records, prefix, after: Some(String::new()) }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Bytes>>, StoreError> {
        let Some(after) = self.after.take() else { return Ok(None) };
        let page = self.records.scan(self.prefix, &after, SCAN_PAGE).await?;
        self.after = page.last().filter(|_| page.len() == SCAN_PAGE).map(|(key, _)| key.clone());
        Ok(Some(page.into_iter().map(|(_, value)| value).collect()))
    }
}

fn corrupt(error: serde_json::Error) -> StoreError {
    StoreError::Corrupt(error.into())
}
