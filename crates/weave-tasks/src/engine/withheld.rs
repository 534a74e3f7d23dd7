//! A task whose first message waits for approval. No executor runs for it and no lease is held, so it outlives the
//! process even if its work is not durable.

use std::sync::Arc;

use weave_a2a::{Error, ErrorKind, Message, TaskState, Timestamp};

use super::{
    Engine,
    send::{Accepted, Extras},
    supervise::{Execution, Stop, late, leave},
};
use crate::{
    Caller, Executor, Outcome, RunError,
    leased::LeasedTask,
    log::{Head, WaitingWork, Write, entry::Record, work_of_message},
    run::{Journal, Wait},
};

/// What comes of one look at a withheld task.
enum Look {
    Stopped(Stop),
    Started(Head, Execution),
}

impl<E: Executor> Engine<E> {
    /// Saves a new task with its requests. `write` holds its first message, and takes it at `length` entries.
    pub(super) async fn create_withheld(
        &self,
        caller: E::Caller,
        mut write: Write,
        extras: &Extras,
        length: u64,
    ) -> Result<Accepted, Error> {
        write.head.withhold(1, caller.needed_approvals()).map_err(cannot_ask)?;
        let note = write.head.open_approval().map(|approval| Message::clone(&approval.note));
        for (state, note) in [(TaskState::Submitted, None), (TaskState::AuthRequired, note)] {
            write.append(&mut Record::status(&write.head, state, note).into())?;
        }
        let first_expiry = write.head.approvals.iter().map(|approval| approval.expires_at).min();
        write.head.park(first_expiry);
        loop {
            if let Some(head) = self.commit(write.clone()).await? {
                self.0.executor.note_withheld(&caller, &head);
                return Ok(Accepted::Stored { head, length });
            }
            if let Some(repeat) = self.repeat(caller.owner(), extras).await? {
                return Ok(repeat);
            }
        }
    }

    /// Ends the task, parks it again or lets its work start. It gives the head that it leaves, and that work.
    pub(super) async fn review(
        &self,
        leased: &Arc<LeasedTask>,
    ) -> Result<(Head, Option<Execution>), RunError> {
        let stop = match self.look_at(leased).await {
            Ok(Look::Started(head, execution)) => return Ok((head, Some(execution))),
            Ok(Look::Stopped(stop)) => stop,
            Err(error @ (RunError::TooMany(..) | RunError::TooDeep)) => {
                Stop::Ended(Outcome::failed(error.to_string()))
            }
            // A cancel may have got in first, and then the lease is still ours to give up.
            Err(RunError::Ended) => Stop::Dropped,
            Err(error) => return Err(error),
        };
        Ok((leave(leased, &mut leased.watch(), stop).await?, None))
    }

    async fn look_at(&self, leased: &Arc<LeasedTask>) -> Result<Look, RunError> {
        let (name, mut needed) = (work_of_message(1), Vec::new());
        let work = WaitingWork { name: &name, user: None };
        loop {
            let head = leased.advance(work, &needed).await?;
            if let Some(stop) = stop_of(&head, work) {
                return Ok(Look::Stopped(stop));
            }
            let origin = leased.patiently(|| self.origin(&head.owner, &head.id)).await?;
            let caller = match self.0.executor.admit_approved(&origin).await.into_result() {
                Ok(caller) => caller,
                Err(why) => return Ok(Look::Stopped(Stop::Obstructed(why))),
            };
            if !head.has_asked_for(work, caller.needed_approvals()) {
                needed = caller.needed_approvals().to_vec();
                continue;
            }
            // Work that is not durable would be lost with this process.
            if self.0.tasks.draining.is_cancelled() {
                return Ok(Look::Stopped(Stop::Postponed));
            }
            let head = leased.write(|head| head.starting(&caller)).await?;
            let journal = Journal::load(leased, &head).await?;
            let execution = self.execution(leased, &head, caller, origin.message, journal);
            return Ok(Look::Started(head, execution));
        }
    }
}

impl Head {
    fn starting(&self, caller: &impl Caller) -> Result<Option<Write>, RunError> {
        if self.state.is_terminal() {
            return Err(RunError::Ended);
        }
        let mut write = self.appending([])?;
        write.head.withheld.retain(|number| *number != 1);
        (write.head.parked_until, write.head.obstacle, write.head.lapses) = (None, None, 0);
        write.head.limit_time(caller, Timestamp::now());
        write.head.take_work_of(caller);
        Ok(Some(write))
    }
}

/// What keeps the task from starting, whatever policy says.
fn stop_of(head: &Head, work: WaitingWork<'_>) -> Option<Stop> {
    if let Some(refusal) = head.refusal_of(work) {
        return Some(Stop::Ended(Outcome::rejected(refusal)));
    }
    if head.deadline.is_some_and(|deadline| deadline <= Timestamp::now()) {
        return Some(Stop::Ended(late()));
    }
    Wait::for_requests_of(work, head).map(|wait| Stop::Parked(vec![wait]))
}

/// For a message whose requests do not fit in its task.
pub(super) fn cannot_ask(error: RunError) -> Error {
    Error::new(ErrorKind::TooLarge, format!("the message needs approval, which cannot be requested: {error}"))
}
