//! Taking a message: a new task, a further turn of one, or a repeat of either.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::{FutureExt, StreamExt};
use serde_json::{json, value::RawValue};
use weave_a2a::{
    Call, ContextId, Error, ErrorKind, Event, EventStream, Message, Reply, SendMessage, Task, TaskId,
    TaskState, TaskStatus, Update,
};

use super::{
    Engine, stream,
    unsaved::{Began, after_running},
};
use crate::{
    Caller, Child, Executor, Renewal,
    leased::LeasedTask,
    log::entry::{Entry, Record},
    log::{Claim, Head, Webhook, Write},
    run::Journal,
    tasks::Cursor,
};

/// A new task has taken its message once it has that entry and SUBMITTED.
const LENGTH_WHEN_SUBMITTED: u64 = 2;

/// A task, and how many entries it had once it took the message. The answer starts from there.
struct Accepted {
    head: Head,
    length: u64,
    /// For a send that made the task and wants it as its reply.
    fresh: Option<Box<Fresh>>,
}

/// A new task as it was first saved, which spares its reply a read.
struct Fresh {
    task: Task,
    /// From there on, unless the task has ended.
    cursor: Option<Cursor>,
}

/// What a send is to be answered with.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Stream,
    TaskAsItStarts,
    TaskOnceSettled,
}

/// What is saved in one write with a message.
struct Extras {
    key: Option<Key>,
    webhook: Option<Webhook>,
    renewal: Option<Renewal>,
    follow_up_memo: Option<Box<RawValue>>,
}

struct Key {
    key: String,
    digest: [u8; 32],
}

impl<E: Executor> Engine<E> {
    pub(super) async fn send(&self, call: Call<E::Caller>, send: SendMessage) -> Result<Reply, Error> {
        if let Some(reply) = self.direct_reply(&call.caller, &send.message)? {
            return Ok(Reply::Message(reply));
        }
        let (history_length, blocks) =
            (send.configuration.history_length, !send.configuration.return_immediately);
        let answer = if blocks { Answer::TaskOnceSettled } else { Answer::TaskAsItStarts };
        let Accepted { head, fresh, .. } = self.accept(call, send, answer).await?;
        let Fresh { mut task, mut cursor } = match fresh {
            Some(fresh) => *fresh,
            None => {
                let (length, mut cursor) = (head.length, self.0.tasks.cursor(head, 0));
                Fresh { task: cursor.snapshot(length).await?.0, cursor: Some(cursor) }
            }
        };
        while let Some(cursor) = cursor.as_mut().filter(|_| blocks && !task.status.state.is_settled()) {
            task.extend(cursor.follow().await?.into_update(&cursor.head));
        }
        Ok(Reply::Task(task.with_history_length(history_length)))
    }

    pub(super) async fn send_streaming(
        &self,
        call: Call<E::Caller>,
        send: SendMessage,
    ) -> Result<EventStream, Error> {
        if let Some(reply) = self.direct_reply(&call.caller, &send.message)? {
            return Ok(futures::stream::iter([Ok(Event::new(None, Update::Message(reply)))]).boxed());
        }
        let history_length = send.configuration.history_length;
        let Accepted { head, length, .. } = self.accept(call, send, Answer::Stream).await?;
        stream::after_send(&self.0.tasks, head, length, history_length).await
    }

    fn direct_reply(&self, caller: &E::Caller, message: &Message) -> Result<Option<Message>, Error> {
        if message.task_id.is_some() {
            return Ok(None);
        }
        let reply = catch_unwind(AssertUnwindSafe(|| self.0.executor.reply(caller, message)))
            .map_err(|_| Error::internal("the direct reply panicked"))?;
        Ok(reply
            .map(|reply| reply.with_context(message.context_id.clone().unwrap_or_else(ContextId::generate))))
    }

    async fn accept(
        &self,
        call: Call<E::Caller>,
        mut send: SendMessage,
        answer: Answer,
    ) -> Result<Accepted, Error> {
        let webhook = send.configuration.task_push_notification_config.take();
        let webhook = webhook.map(|config| self.webhook(config, call.is_v0_3)).transpose()?;
        let key = call.idempotency_key.map(|key| Key { key, digest: digest(&send) });
        let (engine, caller, message) = (self.clone(), call.caller, send.message);
        let extras =
            Extras { key, webhook, renewal: caller.renewal(), follow_up_memo: caller.follow_up_memo() };
        let accepting = match message.task_id.clone() {
            Some(task) => {
                async move { engine.continue_task(caller.owner(), &task, &message, &extras).await }.boxed()
            }
            None => async move { engine.create_task(caller, message, &extras, answer).await }.boxed(),
        };
        self.to_completion(accepting).await
    }

    async fn create_task(
        &self,
        caller: E::Caller,
        message: Message,
        extras: &Extras,
        answer: Answer,
    ) -> Result<Accepted, Error> {
        let (write, mut task) = first_write(&caller, message)?;
        let mut write = self.with_extras(write, extras, LENGTH_WHEN_SUBMITTED)?;
        self.lease(&mut write);
        // If a send with a key ran before it was saved, its repeat could run as well.
        let may_run_unsaved = answer == Answer::TaskOnceSettled
            && extras.key.is_none()
            && !caller.must_save_first()
            && self.may_run_unsaved(&write.head);

        let leased = Arc::new(LeasedTask::unsaved(self.0.tasks.clone(), write.head.clone()));
        let message = task.history[0].clone();
        let mut start = Some(self.execution(&leased, &write.head, caller, message, Journal::default()));
        let (head, cursor) = loop {
            if let Some(repeat) = self.repeat(&leased.owner, extras).await? {
                return Ok(repeat);
            }
            if self.0.closed.is_cancelled() {
                return Err(Error::new(ErrorKind::Unavailable, "the agent is stopping; try again"));
            }
            self.0.tasks.check_quota(&leased.owner).await?;
            let slot = self.0.slots.take(&leased.owner)?;
            if let Some(execution) = start.take_if(|_| may_run_unsaved) {
                match self.run_unsaved(execution, &write.head).await {
                    Began::Running(execution) => start = Some(execution),
                    Began::Ended(outcome) => {
                        break (
                            self.save_ended(write, outcome, slot, &mut task).await.map_err(after_running)?,
                            None,
                        );
                    }
                }
            }
            let cursor = (answer != Answer::Stream).then(|| self.0.tasks.cursor_after(write.head.clone()));
            let saved = Box::pin(self.commit_with_lease(write.clone(), slot, &mut start)).await;
            if let Some(head) =
                saved.map_err(|error| if may_run_unsaved { after_running(error) } else { error })?
            {
                break (head, cursor);
            }
        };
        let fresh = (answer != Answer::Stream).then(|| Box::new(Fresh { task, cursor }));
        Ok(Accepted { head, length: LENGTH_WHEN_SUBMITTED, fresh })
    }

    async fn continue_task(
        &self,
        owner: &str,
        task: &TaskId,
        message: &Message,
        extras: &Extras,
    ) -> Result<Accepted, Error> {
        loop {
            // The head comes first: if it shows what an earlier try did, the claim is there to find.
            let head = self.0.tasks.head(owner, task).await?;
            if let Some(repeat) = self.repeat(owner, extras).await? {
                return Ok(repeat);
            }
            if message.context_id.as_ref().is_some_and(|context| *context != head.context) {
                return Err(Error::invalid_field("message.contextId", "is not the task's context"));
            }
            if head.state.is_terminal() {
                let problem = format!("the task is {} and takes no more messages", head.state);
                return Err(Error::new(ErrorKind::UnsupportedOperation, problem));
            }
            self.0.tasks.check_turn(&head).await?;
            let write = head.taking(message, extras)?;
            let length = write.head.length;
            if let Some(head) = self.commit(self.with_extras(write, extras, length)?).await? {
                return Ok(Accepted { head, length, fresh: None });
            }
        }
    }

    fn with_extras(&self, mut write: Write, extras: &Extras, length: u64) -> Result<Write, Error> {
        let limit = self.0.tasks.limits.max_task_bytes;
        if write.head.bytes > limit {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("the task would outgrow its limit of {limit} bytes"),
            ));
        }
        write.claim = extras.key.as_ref().map(|key| Claim {
            key: key.key.clone(),
            digest: key.digest,
            task: write.head.id.clone(),
            length,
        });
        if let Some(webhook) = &extras.webhook {
            write.head.register(webhook.clone(), length)?;
        }
        Ok(write)
    }

    async fn repeat(&self, owner: &str, extras: &Extras) -> Result<Option<Accepted>, Error> {
        let Some(key) = &extras.key else { return Ok(None) };
        let Some(claim) = self.0.tasks.log.claim(owner, &key.key).await? else { return Ok(None) };
        if claim.digest != key.digest {
            return Err(Error::invalid_field("Idempotency-Key", "was already used for other content"));
        }
        Ok(Some(Accepted {
            head: self.0.tasks.head(owner, &claim.task).await?,
            length: claim.length,
            fresh: None,
        }))
    }
}

/// The write that makes a task, and the task as that leaves it.
fn first_write(caller: &impl Caller, mut message: Message) -> Result<(Write, Task), Error> {
    let context = message.context_id.take().unwrap_or_else(ContextId::generate);
    let mut write = Head::new(caller.owner(), context, caller.action()).into_write();
    let head = &mut *write.head;
    head.is_durable = caller.is_durable();
    head.label = caller.label().map(Into::into);
    head.deadline = caller.time_limit().map(|limit| head.status_time.after(limit));
    head.children.extend(caller.mirrors().map(|agent| Child::new(agent, "", head.id.clone())));
    (message.task_id, message.context_id) = (Some(head.id.clone()), Some(head.context.clone()));

    let mut task = write.head.blank_task();
    let status = |state| Record::Status(TaskStatus::new(state, None)).into();
    let first = Entry { memo: caller.memo(), ..Record::Message(message).into() };
    for mut entry in [first, status(TaskState::Submitted), status(TaskState::Working)] {
        write.append(&mut entry)?;
        task.extend(entry.into_update(&write.head));
    }
    Ok((write, task))
}

impl Head {
    /// The write that takes a further message, and moves the task on if that is what it waited for.
    fn taking(&self, message: &Message, extras: &Extras) -> Result<Write, Error> {
        let (mut head, renewal) = (self.clone(), extras.renewal.as_ref());
        if let Some(renewal) = renewal {
            head.renewal = Some(renewal.clone());
            if std::mem::take(&mut head.awaits_renewal) {
                head.parked_until = None;
            }
        }
        let is_kept = !renewal.is_some_and(|renewal| renewal.is_whole_message);
        let state = match head.state {
            TaskState::InputRequired if !is_kept => TaskState::InputRequired,
            _ if head.awaits_approval() || head.awaits_renewal => TaskState::AuthRequired,
            _ => TaskState::Working,
        };
        let message = is_kept.then(|| Record::Message(message.clone().with_context(head.context.clone())));
        let message = message.map(|message| Entry { memo: extras.follow_up_memo.clone(), ..message.into() });
        let note = || head.open_approval().map(|approval| Message::clone(&approval.note));
        let status = (state != head.state).then(|| Record::status(&head, state, note()));
        Ok(head.appending(message.into_iter().chain(status.map(Entry::from)))?)
    }
}

/// Covers what the message asks for. Its ID is left out, since clients make a new one for each try.
fn digest(send: &SendMessage) -> [u8; 32] {
    let mut message = send.message.clone();
    message.message_id.clear();
    crate::digest::of_json(json!([message, send.metadata]))
}
