//! Holds each owner to its quota of stored bytes, and asks the store at most once a second for each.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::time::Instant;
use weave_a2a::{Error, ErrorKind};

use crate::{RunError, log::Head, tasks::Tasks};

const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// Room comes when ended tasks are pruned.
const FULL_WAIT: Duration = Duration::from_secs(60);
/// A task below this size is never failed for its owner's sake.
const SMALL_TASK: u64 = 1 << 20;
const MAX_OWNERS: usize = 20_000;

/// What the store last said of each owner, with what this engine has written since.
#[derive(Default)]
pub(crate) struct Usage(DashMap<Arc<str>, (u64, Instant)>);

impl Usage {
    pub(crate) fn add(&self, owner: &str, bytes: usize) {
        if let Some(mut usage) = self.0.get_mut(owner) {
            usage.0 += bytes as u64;
        }
    }
}

impl Tasks {
    /// Refuses a new task of an owner that is at its quota.
    pub(crate) async fn check_quota(&self, owner: &Arc<str>) -> Result<(), Error> {
        self.quota_reached(owner, 1).await.map_or(Ok(()), refuse)
    }

    /// A task that was accepted may need a message to end, so it takes them up to twice the quota.
    pub(crate) async fn check_turn(&self, head: &Head) -> Result<(), Error> {
        self.quota_reached(&head.owner, 2).await.map_or(Ok(()), refuse)
    }

    /// Many tasks at once could each grow to its own limit, so large ones are stopped at twice the quota.
    pub(crate) async fn check_growth(&self, head: &Head) -> Result<(), RunError> {
        if head.bytes <= SMALL_TASK {
            return Ok(());
        }
        self.quota_reached(&head.owner, 2).await.map_or(Ok(()), |quota| Err(RunError::OverQuota(quota)))
    }

    /// The quota, if the owner stores that many times as much.
    async fn quota_reached(&self, owner: &Arc<str>, times: u64) -> Option<u64> {
        let quota = self.limits.max_bytes_per_owner?;
        (self.stored_bytes(owner).await / times >= quota).then_some(quota)
    }

    async fn stored_bytes(&self, owner: &Arc<str>) -> u64 {
        let known = self.usage.0.get_mut(owner).map(|mut usage| {
            let is_stale = usage.1.elapsed() >= TRUSTED_FOR;
            if is_stale {
                // The owner's other requests go by the old figure meanwhile.
                usage.1 = Instant::now();
            }
            (usage.0, is_stale)
        });
        if let Some((bytes, false)) = known {
            return bytes;
        }
        // If the store is down, the write that follows says so.
        let Ok(bytes) = self.log.task_bytes(owner).await else { return known.map_or(0, |known| known.0) };
        if known.is_none() && self.usage.0.len() >= MAX_OWNERS {
            self.usage.0.clear();
        }
        self.usage.0.insert(owner.clone(), (bytes, Instant::now()));
        bytes
    }
}

fn refuse(quota: u64) -> Result<(), Error> {
    Err(Error::new(ErrorKind::RateLimited, RunError::OverQuota(quota).to_string())
        .with_retry_after(FULL_WAIT))
}
