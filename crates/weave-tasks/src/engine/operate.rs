//! What an operator does with any owner's tasks. Who may is the executor's affair.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use weave_a2a::{Error, ErrorKind, Message, Task, TaskId, TaskState, Timestamp};

use super::Engine;
use crate::{
    Executor,
    log::{
        Approval, Head, Only, Written,
        entry::{Entry, Record},
    },
    tasks::Wanted,
};

const HEADS_PER_READ: usize = 256;
const UNNAMED_STEPS: [&str; 6] =
    ["sleep #", "wait for approval #", "message #", "question #", "report #", "artifact "];

impl<E: Executor> Engine<E> {
    /// The heads of every owner, by falling ID from `from` on. That is the latest first.
    pub fn all_heads(&self, only: Only, from: Option<TaskId>) -> BoxStream<'static, Result<Head, Error>> {
        let log = self.0.tasks.log.clone();
        let read = move |from: Option<Option<TaskId>>| {
            let log = log.clone();
            async move {
                let Some(from) = from else { return Ok::<_, Error>(None) };
                let mut heads = log.scan_tasks(only, from.as_ref(), HEADS_PER_READ + 1).await?;
                let next = heads.drain(heads.len().min(HEADS_PER_READ)..).next();
                Ok(Some((stream::iter(heads).map(Ok), next.map(|head| Some(head.id.clone())))))
            }
        };
        stream::try_unfold(Some(from), read).try_flatten().boxed()
    }

    /// A task's head, whoever owns it.
    pub async fn find(&self, task: &TaskId) -> Result<Head, Error> {
        let found = self.0.tasks.log.scan_tasks(Only::All, Some(task), 1).await?.pop();
        found.filter(|head| head.id == *task).ok_or_else(Error::task_not_found)
    }

    /// The task as its owner sees it, with no history.
    pub async fn task(&self, head: &Head) -> Result<Task, Error> {
        self.0.tasks.task(head, Wanted::with_history(Some(0))).await
    }

    /// Runs a failed durable task again, under its own ID and so with the same keys. The result of `failed_step` is
    /// forgotten. It fails if the task has been run again since `seen`.
    ///
    /// The code may now take another way than it did after that step. A later step keeps its result, unless its name
    /// does not say what it was for: a wait, a message, output, or one that starts with any of `redone`.
    pub async fn rerun(
        &self,
        seen: &Head,
        failed_step: Option<String>,
        redone: &[&str],
    ) -> Result<Head, Error> {
        let refuse = |problem: String| Err(Error::new(ErrorKind::UnsupportedOperation, problem));
        if seen.state != TaskState::Failed {
            return refuse(format!("the task is {}; only one that has failed can be run again", seen.state));
        }
        if !seen.is_durable {
            return refuse("the task is not durable, so it has no journal to go on from".into());
        }
        if seen.deadline.is_some_and(|deadline| deadline <= Timestamp::now()) {
            return refuse("the task's deadline has passed".into());
        }
        let (engine, seen, closed) = (self.clone(), seen.clone(), self.closed_approvals(seen).await?);
        let redone = Vec::from_iter(UNNAMED_STEPS.iter().chain(redone).map(|start| start.to_string()));
        self.to_completion(async move {
            loop {
                let mut head = engine.0.tasks.head(&seen.owner, &seen.id).await?;
                if head.length != seen.length {
                    return refuse("the task has been run again meanwhile".into());
                }
                head.reopen(&closed);
                let (state, note) = match head.open_approval() {
                    Some(approval) => (TaskState::AuthRequired, Message::clone(&approval.note)),
                    None => (TaskState::Working, Message::agent("an operator has run the task again")),
                };
                let rerun =
                    Entry { step: failed_step.clone(), ..Record::Rerun { redone: redone.clone() }.into() };
                let write = head.appending([rerun, Record::status(&head, state, Some(note)).into()])?;
                if let Some(head) = engine.commit(write).await? {
                    return Ok(head);
                }
            }
        })
        .await
    }

    /// Forgets a task that has ended. Its idempotency keys still stop a repeat for as long as a task would be kept.
    ///
    /// Call [`scrub`](Self::scrub) after the last one.
    pub async fn erase(&self, owner: &str, task: &TaskId) -> Result<(), Error> {
        let tasks = &self.0.tasks;
        while let Some(head) = tasks.log.head(owner, task).await? {
            if !head.state.is_terminal() {
                return Err(Error::new(
                    ErrorKind::UnsupportedOperation,
                    format!("task {task} is {}", head.state),
                ));
            }
            if tasks.log.erase(&head).await? == Written::Saved {
                break;
            }
        }
        tasks.signals.invalidate(task);
        Ok(())
    }

    /// See [`TaskLog::scrub`](crate::TaskLog::scrub).
    pub async fn scrub(&self) -> Result<(), Error> {
        Ok(self.0.tasks.log.scrub().await?)
    }

    /// A task's end takes these out of its head, and a replay may not have come to them yet.
    async fn closed_approvals(&self, head: &Head) -> Result<Vec<Approval>, Error> {
        let (mut closed, mut cursor) = (Vec::new(), self.0.tasks.cursor(head.clone(), 1));
        while cursor.position < head.length {
            if let Record::Approval { id, standing, .. } = cursor.next().await?.record {
                let (expires_at, note) = (head.status_time, Arc::default());
                closed.push(Approval {
                    id,
                    key: None,
                    asked_at: None,
                    expires_at,
                    note,
                    standing,
                    votes: Vec::new(),
                    announcement: None,
                    condition: None,
                });
            }
        }
        Ok(closed)
    }
}

impl Head {
    /// Puts back what the task's end took away.
    fn reopen(&mut self, closed: &[Approval]) {
        // A cancel that the end has asked for may have been delivered already, so it stands.
        let cancels = Vec::from_iter(self.children.iter().map(|child| self.cancel_of(child)));
        self.children.iter_mut().zip(cancels).for_each(|(child, cancel)| child.cancel = cancel);
        self.approvals = [closed, &std::mem::take(&mut self.unanswered)].concat();
        (self.lapses, self.awaits_renewal) = (0, false);
    }
}
