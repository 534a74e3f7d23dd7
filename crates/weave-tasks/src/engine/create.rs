//! Making a task of its first message.

use std::sync::Arc;

use weave_a2a::{ContextId, Error, ErrorKind, Message, Task, TaskState, TaskStatus, Timestamp, Update};

use super::{
    Engine,
    send::{Accepted, Extras},
    slots::Slot,
    supervise::Execution,
    unsaved::{Began, after_running},
};
use crate::{
    Caller, Child, Executor,
    leased::LeasedTask,
    log::entry::{Entry, Record},
    log::{Head, Write},
    run::Journal,
    tasks::Cursor,
};

/// A new task has taken its message once it has that entry and SUBMITTED.
const LENGTH_WHEN_SUBMITTED: u64 = 2;

/// What a task's first write held, which spares its answer a read.
pub(super) struct NewTask {
    /// The task as of its first event, or its last if it has ended.
    pub(super) submitted: Task,
    /// The events after that.
    pub(super) updates: Vec<Update>,
    /// From there on, unless the task has ended.
    pub(super) cursor: Option<Cursor>,
}

impl<E: Executor> Engine<E> {
    pub(super) async fn create_task(
        &self,
        caller: E::Caller,
        message: Message,
        extras: &Extras,
        blocks: bool,
    ) -> Result<Accepted, Error> {
        let owner = Arc::from(caller.owner());
        if let Some(repeat) = self.repeat(&owner, extras).await? {
            return Ok(repeat);
        }
        self.0.tasks.check_quota(&owner).await?;
        let slot = self.slot_for_new_task(&owner)?;
        let (write, message) = first_write(owner, &caller, message)?;
        let mut write = self.with_extras(write, extras, LENGTH_WHEN_SUBMITTED)?;
        if !caller.needed_approvals().is_empty() {
            drop(slot);
            return Box::pin(self.create_withheld(caller, write, extras, LENGTH_WHEN_SUBMITTED)).await;
        }
        write.head.take_work_of(&caller);
        self.lease(&mut write);
        let mut new =
            Box::new(NewTask { submitted: write.head.blank_task(), updates: Vec::new(), cursor: None });
        new.submitted.history = vec![message.clone()];
        // If a send with a key ran before it was saved, its repeat could run as well.
        let may_run_unsaved =
            blocks && extras.key.is_none() && !caller.must_save_first() && self.may_run_unsaved(&write.head);

        let leased = Arc::new(LeasedTask::unsaved(self.0.tasks.clone(), write.head.clone()));
        let execution = self.execution(&leased, &write.head, caller, message, Journal::default());
        if !may_run_unsaved {
            return Box::pin(self.promote(write, slot, execution, new, extras)).await;
        }
        let saved = match self.run_unsaved(execution, &write.head).await {
            Began::Running(execution) => Box::pin(self.promote(write, slot, execution, new, extras)).await,
            Began::Ended(outcome) => {
                self.save_ended(write, outcome, slot, &mut new.submitted).await.map(|()| Accepted::New(new))
            }
        };
        saved.map_err(after_running)
    }

    /// Saves the task as WORKING and with a lease, and moves it to a runner of its own.
    async fn promote(
        &self,
        mut write: Write,
        mut slot: Slot,
        execution: Execution,
        mut new: Box<NewTask>,
        extras: &Extras,
    ) -> Result<Accepted, Error> {
        let mut enter = |state| {
            let mut entry = Entry::from(Record::Status(TaskStatus::new(state, None)));
            write.append(&mut entry).map(|()| entry.into_update(&write.head))
        };
        new.submitted.extend(enter(TaskState::Submitted)?);
        new.updates.extend(enter(TaskState::Working)?);
        execution.run.leased().note_promotion(write.head.clone());
        new.cursor = Some(self.0.tasks.cursor_after(write.head.clone()));
        let (owner, mut start) = (&write.head.owner, Some(execution));
        while self.commit_with_lease(write.clone(), slot, &mut start).await?.is_none() {
            if let Some(repeat) = self.repeat(owner, extras).await? {
                return Ok(repeat);
            }
            slot = self.slot_for_new_task(owner)?;
        }
        Ok(Accepted::New(new))
    }

    fn slot_for_new_task(&self, owner: &Arc<str>) -> Result<Slot, Error> {
        if self.0.closed.is_cancelled() {
            return Err(Error::new(ErrorKind::Unavailable, "the agent is stopping; try again"));
        }
        self.0.slots.take(owner)
    }
}

impl NewTask {
    /// The task as its first write left it.
    pub(super) fn into_task(self) -> (Task, Option<Cursor>) {
        let Self { submitted: mut task, updates, cursor } = self;
        task.extend(updates);
        (task, cursor)
    }
}

impl Head {
    /// Notes what the work that is about to start is like.
    pub(super) fn take_work_of(&mut self, caller: &impl Caller) {
        let head = &mut **self;
        head.is_durable = caller.is_durable();
        head.code_version = caller.code_version().map(Into::into);
        head.children.extend(caller.mirrors().map(|agent| Child::new(agent, "", head.id.clone())));
    }

    pub(super) fn limit_time(&mut self, caller: &impl Caller, from: Timestamp) {
        self.deadline =
            self.deadline.into_iter().chain(caller.time_limit().map(|limit| from.after(limit))).min();
    }
}

/// Also gives the message as it is stored.
fn first_write(
    owner: Arc<str>,
    caller: &impl Caller,
    mut message: Message,
) -> Result<(Write, Message), Error> {
    let context = message.context_id.take().unwrap_or_else(ContextId::generate);
    let mut write = Head::new(owner, context, caller.action()).into_write();
    let began = write.head.status_time;
    write.head.limit_time(caller, began);
    let head = &mut *write.head;
    head.label = caller.label().map(Into::into);
    (message.task_id, message.context_id) = (Some(head.id.clone()), Some(head.context.clone()));
    let mut first = Entry { memo: caller.memo(), ..Record::Message(message).into() };
    write.append(&mut first)?;
    let Record::Message(message) = first.record else {
        return Err(Error::internal("a task has no first message"));
    };
    Ok((write, message))
}
