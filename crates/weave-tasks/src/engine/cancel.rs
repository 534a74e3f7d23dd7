//! Delivers the cancels of a task's children. Each stays in the head until it needs no more tries, and the
//! task holds no lease between two of them.

use std::time::Duration;

use futures::future::join_all;
use weave_a2a::{Error, ErrorKind, Timestamp};

use super::{Engine, Origin};
use crate::{
    Child, Executor, RunError,
    leased::LeasedTask,
    log::{Cancel, Head, age_of},
};

/// For a child with no deadline. No approval request lasts longer.
const LONGEST_EFFORT: Duration = Duration::from_secs(366 * 24 * 60 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// The child can be approved from the moment that its agent is back, so the pauses stay short.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Each try is a write, so an engine with many undelivered cancels spaces them out.
const SPACING: Duration = Duration::from_millis(10);
/// The most that a callee's `Retry-After`, or the spacing, can put a try off.
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// A send may arrive after its cancel. The pause doubles at each miss, so these take about a minute.
const MAX_MISSES: u8 = 7;

impl<E: Executor> Engine<E> {
    /// Runs for as long as the lease lasts.
    pub(super) async fn cancel_children(&self, leased: &LeasedTask) -> Result<(), RunError> {
        let mut watch = leased.watch();
        loop {
            let head = watch.current().await?;
            if head.has_due_cancel() {
                watch.saw(self.try_due_cancels(leased, &head).await?);
            } else {
                let pause = head.next_cancel().map_or(Duration::MAX, Timestamp::remaining);
                watch.change_within(&head, pause).await?;
            }
        }
    }

    /// Tries each once, and gives the head that records the outcomes.
    pub(super) async fn try_due_cancels(&self, leased: &LeasedTask, head: &Head) -> Result<Head, RunError> {
        let origin = leased.patiently(|| self.origin(&leased.owner, &leased.id)).await?;
        let now = Timestamp::now();
        let tries = head.children.iter().filter_map(|child| {
            let cancel = head.cancel_of(child).filter(|cancel| cancel.next_try <= now)?;
            Some(self.try_cancel(head, &origin, child, cancel))
        });
        let tried = join_all(tries).await;
        leased
            .amend(|head| {
                head.children.retain_mut(|child| {
                    // One that has been named meanwhile is tried again, by its name.
                    let outcome = tried.iter().find(|(tried, _)| tried.is(child) && tried.task == child.task);
                    let Some((_, again)) = outcome else { return true };
                    child.cancel = *again;
                    again.is_some()
                });
            })
            .await
    }

    /// Gives the next try, if one is needed.
    async fn try_cancel<'a>(
        &self,
        head: &Head,
        origin: &Origin,
        child: &'a Child,
        cancel: Cancel,
    ) -> (&'a Child, Option<Cancel>) {
        let Err(error) = self.0.executor.cancel_child(&head.owner, origin, child).await else {
            return (child, None);
        };
        if child.deadline.unwrap_or(cancel.since.after(LONGEST_EFFORT)) <= Timestamp::now() {
            tracing::warn!(?child, %error, "a child task could not be canceled before its deadline");
            return (child, None);
        }
        if cancel.next_try == cancel.since && error.kind() != ErrorKind::TaskNotFound {
            tracing::warn!(?child, %error, "a child task is not canceled yet; the cancel is kept");
        }
        (child, cancel.after(&error).map(|cancel| self.spaced(cancel)))
    }

    fn spaced(&self, cancel: Cancel) -> Cancel {
        let (mut free_from, now) = (self.0.cancels_free_from.lock(), Timestamp::now());
        *free_from = free_from.max(now).after(SPACING).min(now.after(LONGEST_DELAY));
        Cancel { next_try: cancel.next_try.max(*free_from), ..cancel }
    }
}

impl Cancel {
    fn after(mut self, error: &Error) -> Option<Self> {
        let (now, age) = (Timestamp::now(), age_of(self.since));
        let pause = match error.kind() {
            ErrorKind::TaskNotFound if self.misses >= MAX_MISSES => return None,
            ErrorKind::TaskNotFound => {
                self.misses += 1;
                SHORTEST_PAUSE * (1 << (self.misses - 1))
            }
            // A denial too, since policy may be mended or a suspension lifted.
            _ => {
                let asked = error.retry_after().unwrap_or_default().min(LONGEST_DELAY);
                (age / 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(asked)
            }
        };
        Some(Self { next_try: now.after(pause), ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancel_is_tried_within_two_seconds_however_long_it_has_failed() {
        let three_days_ago = Timestamp::from_unix_millis(Timestamp::now().unix_millis() - 3 * 86_400_000);
        for kind in [ErrorKind::Unreachable, ErrorKind::PermissionDenied] {
            let next = Cancel::due(three_days_ago).after(&Error::new(kind, "no"));
            assert!(next.is_some_and(|next| next.next_try.remaining() <= Duration::from_secs(2)));
        }
    }
}
