//! The peers' tasks whose clients were told to repeat their call, under that call's digest.
//!
//! Calls that are made side by side may have one digest, so a record is a list. It is in the store, since a repeat
//! that did not find its task after a restart would start a second one.

use std::time::Duration;

use bytes::Bytes;
use weave_agent::{
    Requester,
    a2a::{Error, ErrorKind, TaskId, Timestamp},
};
use weave_tasks::records::{Change, Record};

use super::PeerTask;

/// From the last repeat. It is longer than an approval request stays open by default.
const KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_BYTES_PER_OWNER: u64 = 4 << 20;

pub(super) async fn first(requester: &Requester, call: &str) -> Result<Option<TaskId>, Error> {
    Ok(read(requester.records().get(&key(call)).await?.as_ref())?.into_iter().next())
}

pub(super) async fn remember(requester: &Requester, at: &PeerTask) -> Result<(), Error> {
    let blank = new_record(requester, Bytes::new(), KEPT).await?;
    let add = |old: Option<&Bytes>| {
        let mut tasks = read(old)?;
        if !tasks.contains(&at.task) {
            tasks.push(at.task.clone());
        }
        Ok((holding(blank.clone(), &tasks)?, ()))
    };
    requester.records().update(&key(&at.call), add).await
}

/// False if it was not remembered, or another request has forgotten it first.
pub(super) async fn forget(requester: &Requester, at: &PeerTask) -> Result<bool, Error> {
    let remove = |old: Option<&Bytes>| {
        let mut tasks = read(old)?;
        let Some(index) = tasks.iter().position(|task| *task == at.task) else {
            return Ok((Change::Keep, false));
        };
        tasks.remove(index);
        Ok((holding(record(requester, Bytes::new(), KEPT), &tasks)?, true))
    };
    requester.records().update(&key(&at.call), remove).await
}

/// A record of the requester's, if its quota has room.
pub(super) async fn new_record(requester: &Requester, value: Bytes, life: Duration) -> Result<Record, Error> {
    if requester.records().record_bytes(&owner(requester)).await? >= MAX_BYTES_PER_OWNER {
        return Err(Error::new(
            ErrorKind::RateLimited,
            "this caller has too many calls that wait for a person",
        ));
    }
    Ok(record(requester, value, life))
}

fn record(requester: &Requester, value: Bytes, life: Duration) -> Record {
    Record::new(value, Some(Timestamp::now().after(life))).owned_by(&owner(requester))
}

/// A digest, so that the store does not say who has called.
fn owner(requester: &Requester) -> String {
    format!("mcp {}", weave_tasks::fingerprint(&requester.owner().into()))
}

fn holding(mut record: Record, tasks: &[TaskId]) -> Result<Change, Error> {
    record.value = serde_json::to_vec(tasks).map_err(Error::internal)?.into();
    Ok(if tasks.is_empty() { Change::Delete } else { Change::Put(record) })
}

fn read(record: Option<&Bytes>) -> Result<Vec<TaskId>, Error> {
    record.map_or(Ok(Vec::new()), |record| serde_json::from_slice(record).map_err(Error::internal))
}

fn key(call: &str) -> String {
    format!("mcp/v1/pending/{call}")
}
