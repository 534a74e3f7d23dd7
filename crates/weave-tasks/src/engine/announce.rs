//! Telling the operator's service of approval requests. Between tries a parked task holds no lease.

use super::Engine;
use crate::{
    Delivery, Executor, RunError,
    leased::LeasedTask,
    log::{Announcement, Head},
};

impl<E: Executor> Engine<E> {
    /// Tries each announcement when it is due, for as long as the lease lasts.
    pub(super) async fn announce_all(&self, leased: &LeasedTask) -> Result<(), RunError> {
        let mut watch = leased.watch();
        loop {
            let head = watch.until(|head| head.next_announcement().is_some()).await?;
            let Some((id, announcement)) = head.next_announcement() else { continue };
            let pause = announcement.retry.next_try.remaining();
            if !pause.is_zero() {
                watch.change_within(&head, pause).await?;
                continue;
            }
            let left = match self.0.executor.announce(&announcement.body).await {
                Delivery::Done => None,
                Delivery::Refused(reason) => {
                    tracing::warn!(id, reason, "the announcement of an approval request was refused");
                    None
                }
                Delivery::Failed(reason) => {
                    if announcement.retry.is_first_try() {
                        tracing::warn!(id, reason, "an approval request is not announced yet");
                    }
                    Some(Announcement { retry: announcement.retry.postponed(), ..announcement.clone() })
                }
            };
            watch.saw(leased.amend(|head| head.set_announcement(id, left.as_ref())).await?);
        }
    }
}

impl Head {
    pub(crate) fn set_announcement(&mut self, id: &str, announcement: Option<&Announcement>) {
        if let Some(approval) = self.approvals.iter_mut().find(|approval| approval.id == id) {
            approval.announcement = announcement.cloned();
        }
    }
}
