//! Telling the operator's service of approval requests. Between tries a parked task holds no lease.

use std::time::Duration;

use weave_a2a::Timestamp;

use super::Engine;
use crate::{
    Delivery, Executor, RunError,
    hold::Hold,
    log::{Announcement, Head},
};

/// A pause is a quarter of the announcement's age, within these.
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(600));

impl<E: Executor> Engine<E> {
    /// Tries each announcement when it is due, for as long as the lease lasts.
    pub(super) async fn announce_all(&self, hold: &Hold) -> Result<(), RunError> {
        let mut watch = hold.watch();
        loop {
            let head = watch.until(|head| head.next_announcement().is_some()).await?;
            let Some((id, announcement)) = head.next_announcement() else { continue };
            let pause = announcement.next_try.remaining();
            if !pause.is_zero() {
                let changed = tokio::time::timeout(pause, watch.until(|now| now.version > head.version));
                changed.await.ok().transpose()?;
                continue;
            }
            let left = match self.0.executor.announce(&announcement.body).await {
                Delivery::Done => None,
                Delivery::Refused(reason) => {
                    tracing::warn!(id, reason, "the announcement of an approval request was refused");
                    None
                }
                Delivery::Failed(reason) => {
                    if announcement.next_try == announcement.made_at {
                        tracing::warn!(id, reason, "an approval request is not announced yet");
                    }
                    Some(announcement.postponed())
                }
            };
            watch.saw(hold.amend(|head| head.set_announcement(id, left.as_ref())).await?);
        }
    }
}

impl Announcement {
    fn postponed(&self) -> Self {
        let now = Timestamp::now();
        let age = Duration::from_millis(now.unix_millis().abs_diff(self.made_at.unix_millis()));
        Self { next_try: now.after((age / 4).clamp(PAUSES.0, PAUSES.1)), ..self.clone() }
    }
}

impl Head {
    pub(crate) fn set_announcement(&mut self, id: &str, announcement: Option<&Announcement>) {
        if let Some(approval) = self.approvals.iter_mut().find(|approval| approval.id == id) {
            approval.announcement = announcement.cloned();
        }
    }
}
