//! The stores behind memory, and waiting out their outages.

use std::{sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_a2a::{ContextId, TaskId, TaskState};
use weave_id::SpiffeId;
use weave_tasks::{Limits, Records, StoreError, TaskLog, fingerprint, log::Query, records::Record};

use super::MemoryError;

const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);
/// A task that moves on while these are asked for in turn is WORKING in between.
const OPEN_STATES: [TaskState; 5] = [
    TaskState::Submitted,
    TaskState::Working,
    TaskState::InputRequired,
    TaskState::AuthRequired,
    TaskState::Working,
];

/// One agent's. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Storage {
    pub(super) records: Arc<dyn Records>,
    /// Sets this agent's keys apart from those of others with the same records.
    pub(super) agent: Arc<str>,
    pub(super) id: SpiffeId,
    tasks: Arc<dyn TaskLog>,
    quota: Option<u64>,
}

/// The tasks for whose sake something is kept.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Holder {
    Task { owner: String, task: TaskId },
    Context { owner: String, context: ContextId },
}

impl Holder {
    pub(super) fn owner(&self) -> &str {
        let (Self::Task { owner, .. } | Self::Context { owner, .. }) = self;
        owner
    }
}

impl Storage {
    pub(crate) fn new(
        agent: &SpiffeId,
        records: Arc<dyn Records>,
        tasks: Arc<dyn TaskLog>,
        limits: &Limits,
    ) -> Self {
        let quota = limits.max_record_bytes_per_owner();
        Self { records, agent: fingerprint(&json!(agent)).into(), id: agent.clone(), tasks, quota }
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        patiently(|| self.records.get(key)).await
    }

    /// Makes a record with no expiry, unless the key has one.
    pub(super) async fn insert(&self, key: &str, value: String, owner: &str) -> Result<(), StoreError> {
        let record = Record::new(value, None).owned_by(owner);
        patiently(|| self.records.swap(key, None, Some(record.clone()))).await.map(drop)
    }

    pub(super) async fn check_quota(&self, owner: &str) -> Result<(), MemoryError> {
        let Some(quota) = self.quota else { return Ok(()) };
        let stored = patiently(|| self.records.record_bytes(owner)).await?;
        if stored < quota { Ok(()) } else { Err(MemoryError::OverQuota(quota)) }
    }

    /// Whether any of the holder's tasks has yet to end.
    pub(super) async fn is_open(&self, holder: &Holder) -> Result<bool, StoreError> {
        match holder {
            Holder::Task { owner, task } => {
                let head = patiently(|| self.tasks.head(owner, task)).await?;
                Ok(head.is_some_and(|head| !head.state().is_terminal()))
            }
            Holder::Context { owner, context } => {
                let mut query = Query::default();
                (query.context, query.limit) = (Some(context.clone()), 1);
                for state in OPEN_STATES {
                    query.state = Some(state);
                    if patiently(|| self.tasks.list(owner, &query)).await?.total() > 0 {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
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

pub(super) fn backoff(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter()
}
