//! Deleting what is kept for tasks' sake, once they have ended.
//!
//! The store's own expiry would not wait for them. So such records have none, and a reminder names their prefix
//! and the day on which to look at them. Reminders sort by day, so a sweep costs only what is due.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use weave_a2a::Timestamp;
use weave_tasks::StoreError;

use super::storage::{Holder, Storage};

const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60 * 60);
const PAGE_SIZE: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Reminder {
    pub(super) prefix: String,
    pub(super) holder: Holder,
}

/// What a record under a reminder's prefix may say of itself. One that does not is not the sweep's to delete.
#[derive(Deserialize)]
struct Kept {
    kept_until: Timestamp,
}

impl Storage {
    /// The key of the reminder to look at `prefix` on the day after `moment`.
    pub(super) fn reminder_key(&self, prefix: &str, moment: Timestamp) -> String {
        format!("{}{:08}/{prefix}", self.reminders(), moment.unix_millis() / DAY_MILLIS + 1)
    }

    pub(super) async fn remind(&self, key: &str, reminder: &Reminder) -> Result<(), StoreError> {
        self.insert(key, json!(reminder).to_string(), reminder.holder.owner()).await
    }

    pub(super) fn reminders(&self) -> String {
        format!("memory/due/{}/", self.agent)
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        let (prefix, now) = (self.reminders(), Timestamp::now());
        let (tomorrow, mut after) = (self.reminder_key("", now), String::new());
        loop {
            let mut page = self.records.scan(&prefix, &after, PAGE_SIZE).await?;
            page.retain(|(key, _)| *key < tomorrow);
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = last.clone();
            let attend = |(key, value): (String, bytes::Bytes)| async move {
                let Ok(reminder) = serde_json::from_slice::<Reminder>(&value) else { return Ok(()) };
                match self.is_open(&reminder.holder).await? {
                    true => self.remind(&self.reminder_key(&reminder.prefix, now), &reminder).await?,
                    false => self.delete_expired(&reminder.prefix, now).await?,
                }
                self.records.swap(&key, Some(value), None).await.map(drop)
            };
            futures::future::try_join_all(page.into_iter().map(attend)).await?;
        }
    }

    /// A record that is written meanwhile stays, and has a later reminder.
    async fn delete_expired(&self, prefix: &str, now: Timestamp) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let page = self.records.scan(prefix, &after, PAGE_SIZE / 8).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = last.clone();
            for (key, value) in page {
                if serde_json::from_slice::<Kept>(&value).is_ok_and(|kept| kept.kept_until <= now) {
                    self.records.swap(&key, Some(value), None).await?;
                }
            }
        }
    }
}

impl Storage {
    /// Deletes what has expired, again and again.
    pub(crate) async fn keep_sweeping(&self) {
        loop {
            if let Err(error) = self.sweep().await {
                tracing::warn!(error = &error as &dyn std::error::Error, "expired memory is not deleted yet");
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }
}
