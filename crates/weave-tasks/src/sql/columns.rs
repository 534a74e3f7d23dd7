//! How values are laid out in the tables.
//!
//! Text is stored as bytes, which sort as Rust's strings do and may hold NUL.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use weave_a2a::Timestamp;

use crate::{
    StoreError,
    digest::sha256,
    log::{Head, Write},
    records::Record,
};

/// About what a row takes beside its payload, with its indexes.
const ROW_OVERHEAD: u64 = 256;
const ENTRY_OVERHEAD: u64 = 32;

/// A [`Write`] as columns.
pub(super) struct TaskRow {
    pub(super) id: Vec<u8>,
    pub(super) replaces: i64,
    pub(super) version: i64,
    pub(super) owner: Vec<u8>,
    pub(super) context: Vec<u8>,
    pub(super) state: i64,
    pub(super) status_time: i64,
    pub(super) runner: Option<Vec<u8>>,
    pub(super) wake_at: Option<i64>,
    /// The ID once more, while the task awaits approval.
    pub(super) awaiting: Option<Vec<u8>>,
    /// The same, while it is held.
    pub(super) held: Option<Vec<u8>>,
    pub(super) ended_at: Option<i64>,
    pub(super) head: Vec<u8>,
    /// What the whole task counts for in its owner's quota.
    pub(super) bytes: i64,
    pub(super) entries: Vec<Bytes>,
    pub(super) claim_key: Option<Vec<u8>>,
    pub(super) claim: Option<Vec<u8>>,
}

/// A swap of a record as columns.
pub(super) struct RecordRow {
    pub(super) key: Vec<u8>,
    pub(super) expected: Option<Bytes>,
    pub(super) value: Option<Bytes>,
    pub(super) expires_at: Option<i64>,
    pub(super) owner: Option<Vec<u8>>,
    pub(super) bytes: i64,
}

impl RecordRow {
    pub(super) fn new(agent: i64, key: &str, expected: Option<Bytes>, new: Option<Record>) -> Self {
        let record = new.as_ref();
        Self {
            key: key.into(),
            expected,
            expires_at: record.and_then(|record| record.expires_at).map(millis_up),
            owner: record.and_then(|record| record.owner.as_deref()).map(|owner| records_of(agent, owner)),
            // The key is in the index too.
            bytes: (2 * key.len() + record.map_or(0, |record| record.value.len())) as i64
                + ROW_OVERHEAD as i64,
            value: new.map(|record| record.value),
        }
    }
}

impl TaskRow {
    pub(super) fn new(
        agent: i64,
        Write { replaces, head, entries, claim, .. }: Write,
    ) -> Result<Self, StoreError> {
        let encoded = encode(&head)?;
        if !head.approvals.is_empty() || !head.unanswered.is_empty() {
            // These hold free-form JSON, which can be written at a depth at which it cannot be read.
            decode::<Head>(&encoded)?;
        }
        let id = Vec::from(head.id().as_str());
        Ok(Self {
            replaces: replaces.cast_signed(),
            version: head.version().cast_signed(),
            owner: name(agent, &[head.owner()]),
            context: name(agent, &[head.owner(), head.context().as_str()]),
            state: head.state() as i64,
            status_time: head.list_position().0.unix_millis(),
            runner: head.runner().map(Vec::from),
            wake_at: head.wake_at().map(millis_up),
            awaiting: head.awaits_approval().then(|| id.clone()),
            held: head.is_held().then(|| id.clone()),
            ended_at: head.ended_at().map(Timestamp::unix_millis),
            claim_key: claim.as_ref().map(|claim| name(agent, &[head.owner(), claim.key()])),
            claim: claim.as_ref().map(encode).transpose()?,
            bytes: (head.bytes() + head.length() * ENTRY_OVERHEAD + encoded.len() as u64 + ROW_OVERHEAD)
                .cast_signed(),
            head: encoded,
            id,
            entries,
        })
    }
}

/// Stands in an index for an owner, or for something of an owner's, since those can outgrow an index entry.
pub(super) fn name(agent: i64, parts: &[&str]) -> Vec<u8> {
    let mut framed = agent.to_be_bytes().to_vec();
    for part in parts {
        framed.extend((part.len() as u64).to_be_bytes());
        framed.extend(part.as_bytes());
    }
    sha256(&framed).to_vec()
}

/// An owner's records are counted apart from its tasks.
pub(super) fn records_of(agent: i64, owner: &str) -> Vec<u8> {
    name(agent, &[owner, "records"])
}

/// The first whole millisecond that is not before `moment`.
pub(super) fn millis_up(moment: Timestamp) -> i64 {
    let millis = moment.unix_millis();
    millis + i64::from(Timestamp::from_unix_millis(millis) < moment)
}

pub(super) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, StoreError> {
    // The parser's own message may quote the payload.
    serde_json::from_slice(json).map_err(|error| {
        StoreError::Corrupt(format!("{:?} error in JSON at byte {}", error.classify(), error.column()).into())
    })
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    serde_json::to_vec(value).map_err(|error| StoreError::Corrupt(error.into()))
}
