//! Trying a step's work again. Each failed attempt is journaled, so a pause outlives the process.

use std::time::Duration;

use weave_a2a::Timestamp;

use super::{RunError, Step, activity::Doing, step_label};
use crate::log::{
    Head, ObstacleKind,
    entry::{Entry, Record},
};

/// Each attempt adds its error to the log.
const MAX_ERROR_CHARS: usize = 512;

/// These do nothing for a step that is not [journaled](Step::is_journaled).
impl Step {
    /// How many attempts have failed so far, in any run.
    pub fn failed_attempts(&self) -> u32 {
        let journal = self.run.0.journal.borrow();
        self.key().and_then(|key| journal.retries.get(key)).map_or(0, |retries| retries.count)
    }

    /// Records that an attempt has failed, and that the next is due after `pause`.
    pub async fn record_failed_attempt(&self, error: &str, pause: Duration) -> Result<(), RunError> {
        let Some(key) = self.key() else { return Ok(()) };
        let error = error.chars().take(MAX_ERROR_CHARS).collect();
        let retry = Record::Retry { at: Timestamp::now().after(pause), error };
        let reason = format!("attempt {} of `{}` has failed", self.failed_attempts() + 1, step_label(key));
        let write = |head: &Head| {
            let mut write = head.appending([Entry::of_step(key.to_owned(), retry.clone())])?;
            write.head.meet(ObstacleKind::Retrying, &reason);
            Ok(write)
        };
        self.run.write(write).await?;
        self.run.0.journal.send_modify(|journal| journal.take_in(Some(key.to_owned()), retry));
        Ok(())
    }

    /// Waits until the next attempt is due and may be made. The task may park meanwhile.
    pub async fn await_next_attempt(&self) -> Result<(), RunError> {
        let Some(key) = self.key() else { return Ok(()) };
        let due = self.run.0.journal.borrow().retries.get(key).and_then(|retries| retries.next_at);
        let Some(due) = due else { return Ok(()) };
        self.wait_until(due).await;
        self.run.wake().await;
        self.stay_if_leaving().await;
        self.set(Doing::Effect);
        // The write fails if the task was canceled or taken over during the pause.
        let write = |head: &Head| Ok(head.appending([Entry::of_step(key.to_owned(), Record::Started)])?);
        self.run.write(write).await.map(drop)
    }
}
