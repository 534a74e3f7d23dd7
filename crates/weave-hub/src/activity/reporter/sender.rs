//! Sends the outbox, one batch at a time.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep, timeout};
use weave_a2a::{ErrorKind, Timestamp};
use weave_agent::{AgentHandle, CallError};

use super::Shared;
use crate::{
    HubClient,
    activity::{
        batch::{Batch, BatchId, MAX_ENTRIES, REPORT_RECORDS},
        watch::{APPROVALS_RENEWAL, LONGEST_APPROVAL},
    },
};

/// How long records gather before they go.
const LINGER: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the last records may hold up an agent's stop.
const PARTING_TIME: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// A change beyond this many waiting tasks goes unannounced.
const WATCHED_APPROVALS: usize = 200;

pub(super) struct Sender {
    shared: Arc<Shared>,
    hub: HubClient,
    agent: AgentHandle,
    last_id: BatchId,
    /// Kept until the hub has answered, and sent again under the same ID, so that nothing counts twice.
    unsent: Option<Batch>,
    /// What the hub was last told of approvals.
    approvals: Option<Approvals>,
    /// The first batch goes even if empty, since the hub may still hold an earlier process's word on approvals.
    has_reported: bool,
    /// How many drops the log has been told of, and when.
    warned: (u64, Option<Instant>),
}

/// Says that tasks wait for approval.
#[derive(Clone, Copy)]
struct Approvals {
    /// Changes when they do.
    mark: u32,
    until: Timestamp,
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>, agent: AgentHandle) -> Self {
        let (hub, last_id) =
            (shared.hub.with_timeout(REQUEST_TIMEOUT), BatchId { instance: fastrand::u32(..), sequence: 0 });
        Self {
            shared,
            hub,
            agent,
            last_id,
            unsent: None,
            approvals: None,
            has_reported: false,
            warned: (0, None),
        }
    }

    pub(super) async fn run(mut self) {
        let agent = self.agent.clone();
        tokio::select! {
            () = self.keep_sending() => {}
            () = agent.stopped() => {}
        }
        timeout(PARTING_TIME, self.send_the_rest()).await.ok();
        let unsent = self.shared.outbox.lock().len() + self.unsent.map_or(0, |batch| batch.entries.len());
        if unsent > 0 {
            tracing::warn!(agent = %agent.id(), unsent, "stopped with call records that the hub did not get");
        }
    }

    async fn keep_sending(&mut self) {
        let mut failures = 0;
        loop {
            let approvals = self.approvals_now().await;
            let sent = self.send(approvals).await;
            self.warn_of_drops();
            match sent {
                Ok(()) if self.has_more() => failures = 0,
                Ok(()) => {
                    failures = 0;
                    // Approvals also come and go with no event here: at other replicas, and by expiring.
                    timeout(APPROVALS_RENEWAL, self.shared.news.notified()).await.ok();
                    sleep(LINGER).await;
                }
                Err(CallError::RateLimited(refusal)) => pause(refusal.retry_after().unwrap_or(LINGER)).await,
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!(agent = %self.agent.id(), %error, "cannot send call records to the hub");
                    }
                    failures += 1;
                    pause(LINGER * (1 << failures.min(6))).await;
                }
            }
        }
    }

    async fn send_the_rest(&mut self) {
        // Requests stay open while their agent is stopped.
        let approvals = self.approvals_now().await;
        loop {
            match self.send(approvals).await {
                Ok(()) if !self.shared.outbox.lock().is_empty() => {}
                Err(CallError::RateLimited(refusal)) => pause(refusal.retry_after().unwrap_or(LINGER)).await,
                Ok(()) | Err(_) => return,
            }
        }
    }

    /// Whether enough is waiting to go on at once.
    fn has_more(&self) -> bool {
        self.shared.outbox.lock().len() >= MAX_ENTRIES / 4
    }

    async fn send(&mut self, approvals: Option<Approvals>) -> Result<(), CallError> {
        let batch = match &mut self.unsent {
            Some(batch) => batch,
            none => {
                let batch = self.shared.outbox.lock().take();
                if batch.is_empty() && approvals.is_none() && self.approvals.is_none() && self.has_reported {
                    return Ok(());
                }
                self.last_id.sequence += 1;
                none.insert(Batch { id: self.last_id, ..batch })
            }
        };
        (batch.approvals, batch.approvals_until) = approvals.map(|now| (now.mark, now.until)).unzip();
        match self.hub.ask::<IgnoredAny>(REPORT_RECORDS, &*batch).await {
            Ok(_) => {
                (self.unsent, self.approvals, self.has_reported) = (None, approvals, true);
                // What one batch could not hold must not wait for the next event.
                if !self.shared.outbox.lock().is_empty() {
                    self.shared.news.notify_one();
                }
                Ok(())
            }
            Err(error) => {
                if is_hopeless(&error) {
                    self.shared.outbox.lock().give_up(batch);
                    self.unsent = None;
                }
                Err(error)
            }
        }
    }

    /// Asks the task store, which also knows of the tasks that began to wait before a restart.
    async fn approvals_now(&self) -> Option<Approvals> {
        let asked = self.shared.outbox.lock().approvals_asked;
        let Ok(tasks) = self.agent.tasks_awaiting_approval(WATCHED_APPROVALS).await else {
            return self.approvals;
        };
        let mut hasher = DefaultHasher::new();
        asked.hash(&mut hasher);
        tasks.iter().for_each(|(task, _)| task.hash(&mut hasher));
        let unseen = (tasks.len() >= WATCHED_APPROVALS).then(|| Timestamp::now().after(LONGEST_APPROVAL));
        let until = tasks.iter().map(|(_, expires_at)| *expires_at).chain(unseen).max()?;
        Some(Approvals { mark: hasher.finish() as u32, until })
    }

    fn warn_of_drops(&mut self) {
        let (total, (told, when)) = (self.shared.outbox.lock().dropped(), self.warned);
        if total > told && when.is_none_or(|when| when.elapsed() >= WARNING_INTERVAL) {
            tracing::warn!(agent = %self.agent.id(), dropped = total - told, total, "dropped call records");
            self.warned = (total, Some(Instant::now()));
        }
    }
}

/// Whether the fault is the batch's, so that sending it again would only hold up the rest.
fn is_hopeless(error: &CallError) -> bool {
    matches!(error, CallError::Protocol(error) if matches!(error.kind(), ErrorKind::InvalidParams | ErrorKind::TooLarge))
}

/// With jitter, so that a fleet does not come back all at once.
async fn pause(least: Duration) {
    sleep(least.clamp(LINGER / 5, MAX_PAUSE).mul_f64(1.0 + fastrand::f64() / 4.0)).await;
}
