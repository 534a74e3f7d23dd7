//! Taking a message, and answering it. It starts a task, is a further turn of one, or repeats either.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::{FutureExt, StreamExt};
use serde_json::{json, value::RawValue};
use weave_a2a::{
    Call, ContextId, Error, ErrorKind, Event, EventStream, Message, Reply, SendMessage, TaskId, TaskState,
    Update,
};

use super::{Engine, create::NewTask, stream, withheld::cannot_ask};
use crate::{
    Caller, Executor, NeededApproval, Renewal,
    log::entry::{Entry, Record},
    log::{Claim, Head, Webhook, Write},
    tasks::Wanted,
};

/// A task that has taken the message.
pub(super) enum Accepted {
    /// It had `length` entries once it took the message. The answer starts from there.
    Stored {
        head: Head,
        length: u64,
    },
    New(Box<NewTask>),
}

/// What is saved in one write with a message.
pub(super) struct Extras {
    pub(super) key: Option<Key>,
    webhook: Option<Webhook>,
    renewal: Option<Renewal>,
    follow_up_memo: Option<Box<RawValue>>,
}

pub(super) struct Key {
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
        let (mut task, mut cursor) = match self.accept(call, send, blocks).await? {
            Accepted::New(new) => new.into_task(),
            Accepted::Stored { head, .. } => {
                let (task, length) =
                    (self.0.tasks.task(&head, Wanted::with_history(history_length)).await?, head.length);
                (task, Some(self.0.tasks.cursor(head, length)))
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
        match self.accept(call, send, false).await? {
            Accepted::New(new) => Ok(stream::of_new_task(*new, history_length)),
            Accepted::Stored { head, length } => {
                stream::after_send(&self.0.tasks, head, length, history_length).await
            }
        }
    }

    fn direct_reply(&self, caller: &E::Caller, message: &Message) -> Result<Option<Message>, Error> {
        if message.task_id.is_some() || !caller.needed_approvals().is_empty() {
            return Ok(None);
        }
        let reply = catch_unwind(AssertUnwindSafe(|| self.0.executor.reply(caller, message)))
            .map_err(|_| Error::internal("the direct reply panicked"))?;
        Ok(reply
            .map(|reply| reply.with_context(message.context_id.clone().unwrap_or_else(ContextId::generate))))
    }

    /// `blocks` says that the answer waits for the task to settle.
    async fn accept(
        &self,
        call: Call<E::Caller>,
        mut send: SendMessage,
        blocks: bool,
    ) -> Result<Accepted, Error> {
        let webhook = send.configuration.task_push_notification_config.take();
        let webhook = webhook.map(|config| self.webhook(config, call.is_v0_3)).transpose()?;
        let key = call.idempotency_key.map(|key| Key { key, digest: digest(&send) });
        let (engine, caller, message) = (self.clone(), call.caller, send.message);
        let extras =
            Extras { key, webhook, renewal: caller.renewal(), follow_up_memo: caller.follow_up_memo() };
        let accepting = match message.task_id.clone() {
            Some(task) => {
                async move { engine.continue_task(&caller, &task, &message, &extras).await }.boxed()
            }
            None => async move { engine.create_task(caller, message, &extras, blocks).await }.boxed(),
        };
        self.to_completion(accepting).await
    }

    async fn continue_task(
        &self,
        caller: &E::Caller,
        task: &TaskId,
        message: &Message,
        extras: &Extras,
    ) -> Result<Accepted, Error> {
        let owner = caller.owner();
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
            let write = head.taking(message, extras, caller.needed_approvals())?;
            let length = write.head.length;
            if let Some(head) = self.commit(self.with_extras(write, extras, length)?).await? {
                return Ok(Accepted::Stored { head, length });
            }
        }
    }

    pub(super) fn with_extras(&self, mut write: Write, extras: &Extras, length: u64) -> Result<Write, Error> {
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

    pub(super) async fn repeat(&self, owner: &str, extras: &Extras) -> Result<Option<Accepted>, Error> {
        let Some(key) = &extras.key else { return Ok(None) };
        let Some(claim) = self.0.tasks.log.claim(owner, &key.key).await? else { return Ok(None) };
        if claim == Claim::erased() {
            return Err(Error::invalid_field(
                "Idempotency-Key",
                "was already used, for a task that has been erased",
            ));
        }
        if claim.digest != key.digest {
            return Err(Error::invalid_field("Idempotency-Key", "was already used for other content"));
        }
        Ok(Some(Accepted::Stored {
            head: self.0.tasks.head(owner, &claim.task).await?,
            length: claim.length,
        }))
    }
}

impl Head {
    /// The write that takes a further message, and moves the task on if that is what it waited for.
    fn taking(&self, message: &Message, extras: &Extras, needed: &[NeededApproval]) -> Result<Write, Error> {
        let (mut head, renewal) = (self.clone(), extras.renewal.as_ref());
        if let Some(renewal) = renewal {
            head.renewal = Some(renewal.clone());
            if std::mem::take(&mut head.awaits_renewal) {
                head.parked_until = None;
            }
        }
        let is_kept = !renewal.is_some_and(|renewal| renewal.is_whole_message);
        if is_kept && !needed.is_empty() {
            head.withhold(self.messages + 1, needed).map_err(cannot_ask)?;
        }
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
