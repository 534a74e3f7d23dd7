//! A run's waits for the approvals that a call or a message needs. Nothing here is journaled.

use std::sync::atomic::Ordering::Relaxed;

use weave_a2a::{Message, Timestamp};

use super::{Abort, RunError, Step, Wait};
use crate::{
    Outcome,
    leased::LeasedTask,
    log::{Head, NeededApproval, WaitingWork, work_of_message},
};

/// How the wait for some work's approvals has ended.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Clearance {
    /// Why the work may not start, if it may not. The text is fit for the caller to read.
    pub refusal: Option<String>,
    /// When its first request was made, if it has any.
    pub asked_at: Option<Timestamp>,
}

impl Step {
    /// Makes those of the `needed` requests that `work` lacks, and waits in AUTH_REQUIRED until all of its requests are
    /// approved or one is not. A durable task may park meanwhile if this step is journaled, and a later run that names
    /// the same work finds the same requests. After a wait the task [wakes](super::Run::wake).
    pub async fn await_approvals(
        &self,
        work: WaitingWork<'_>,
        needed: &[NeededApproval],
    ) -> Result<Clearance, RunError> {
        let run = &self.run;
        run.chunks_saved().await;
        let mut has_waited = false;
        loop {
            if run.0.is_over.load(Relaxed) {
                return Err(RunError::Ended);
            }
            let head = run.0.leased.advance(work, needed).await?;
            let Some(wait) = Wait::for_requests_of(work, &head) else {
                if has_waited {
                    run.wake().await;
                }
                let asked_at = head.requests_of(work).iter().filter_map(|(it, _)| it.asked_at).min();
                return Ok(Clearance { refusal: head.refusal_of(work), asked_at });
            };
            self.wait_for(wait).await?;
            has_waited = true;
        }
    }

    /// Returns once the executor may have the caller's `number`th message, which is withheld. A refusal ends the task.
    pub(super) async fn release(&self, number: u64, message: &Message) -> Result<(), RunError> {
        let (run, name, mut needed) = (&self.run, work_of_message(number), Vec::new());
        let work = WaitingWork { name: &name, user: None };
        loop {
            if let Some(refusal) = self.await_approvals(work, &needed).await?.refusal {
                return run.abort(Abort::Ended(Outcome::rejected(refusal))).await;
            }
            needed = run.until_admitted(Some(message)).await;
            if run.0.leased.watch().current().await?.has_asked_for(work, &needed) {
                return run.0.leased.amend(|head| head.withheld.retain(|it| *it != number)).await.map(drop);
            }
        }
    }
}

impl LeasedTask {
    /// Makes each write that `work` is due, and gives a head that needs no more.
    pub(crate) async fn advance(
        &self,
        work: WaitingWork<'_>,
        needed: &[NeededApproval],
    ) -> Result<Head, RunError> {
        loop {
            let head = self.write(|head| head.advancing(work, needed)).await?;
            if head.advancing(work, needed)?.is_none() {
                return Ok(head);
            }
        }
    }
}
