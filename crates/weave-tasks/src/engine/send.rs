//! Taking a message: a new task, a further turn of one, or a repeat of either.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::StreamExt;
use serde_json::json;
use weave_a2a::{
    Call, ContextId, Error, ErrorKind, Event, EventStream, Message, Reply, SendMessage, TaskId, TaskState,
    Update,
};

use super::{Engine, stream};
use crate::{
    Caller, Executor, Renewal,
    log::{Claim, Head, Webhook, Write},
    record::{Entry, Record},
};

/// A new task has taken its message once it has that entry and SUBMITTED.
const LENGTH_WHEN_SUBMITTED: u64 = 2;

/// A task, and how many entries it had once it took the message. The answer starts from there.
struct Accepted {
    head: Head,
    length: u64,
}

/// What is saved in one write with a message.
struct Extras {
    key: Option<Key>,
    webhook: Option<Webhook>,
    renewal: Option<Renewal>,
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
        let Accepted { head, .. } = self.accept(call, send).await?;
        let length = head.length;
        let mut cursor = self.0.tasks.cursor(head, 0);
        let (mut task, _) = cursor.snapshot(length).await?;
        while blocks && !task.status.state.is_settled() {
            task.extend(cursor.follow().await?.record.into_update(&cursor.head));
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
        let Accepted { head, length } = self.accept(call, send).await?;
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

    async fn accept(&self, call: Call<E::Caller>, mut send: SendMessage) -> Result<Accepted, Error> {
        let webhook = send.configuration.task_push_notification_config.take();
        let webhook = webhook.map(|config| self.webhook(config, call.is_v0_3)).transpose()?;
        let engine = self.clone();
        self.to_completion(async move {
            let key = call.idempotency_key.map(|key| Key { key, digest: digest(&send) });
            let extras = Extras { key, webhook, renewal: call.caller.renewal() };
            match send.message.task_id.clone() {
                Some(task) => engine.continue_task(call.caller.owner(), &task, send.message, &extras).await,
                None => engine.create_task(call.caller, send.message, &extras).await,
            }
        })
        .await
    }

    async fn create_task(
        &self,
        caller: E::Caller,
        message: Message,
        extras: &Extras,
    ) -> Result<Accepted, Error> {
        let context = message.context_id.clone().unwrap_or_else(ContextId::generate);
        let mut head = Head::new(caller.owner(), context.clone(), caller.action());
        head.is_durable = caller.is_durable();
        head.label = caller.label().map(Into::into);
        head.deadline = caller.time_limit().map(|limit| head.status_time.after(limit));
        let message = message.with_task(head.id.clone()).with_context(context);
        let (memo, mut start) = (caller.memo(), Some((caller, message.clone())));
        loop {
            if let Some(repeat) = self.repeat(&head.owner, extras).await? {
                return Ok(repeat);
            }
            if self.0.closed.is_cancelled() {
                return Err(Error::new(ErrorKind::Unavailable, "the agent is stopping; try again"));
            }
            let slot = self.0.slots.take(&head.owner)?;
            let write = head.appending([
                Entry { memo: memo.clone(), ..Record::Message(message.clone()).into() },
                Record::status(&head, TaskState::Submitted, None).into(),
                Record::status(&head, TaskState::Working, None).into(),
            ])?;
            let write = self.with_extras(write, extras, LENGTH_WHEN_SUBMITTED)?;
            if let Some(head) = self.commit_with_lease(write, slot, &mut start).await? {
                return Ok(Accepted { head, length: LENGTH_WHEN_SUBMITTED });
            }
        }
    }

    async fn continue_task(
        &self,
        owner: &str,
        task: &TaskId,
        message: Message,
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
            let write = head.taking(&message, extras.renewal.as_ref())?;
            let length = write.head.length;
            if let Some(head) = self.commit(self.with_extras(write, extras, length)?).await? {
                return Ok(Accepted { head, length });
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
        Ok(Some(Accepted { head: self.0.tasks.head(owner, &claim.task).await?, length: claim.length }))
    }
}

impl Head {
    /// The write that takes a further message, and moves the task on if that is what it waited for.
    fn taking(&self, message: &Message, renewal: Option<&Renewal>) -> Result<Write, Error> {
        let mut head = self.clone();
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
        let status = (state != head.state).then(|| Record::status(&head, state, None));
        Ok(head.appending(message.into_iter().chain(status).map(Entry::from))?)
    }
}

/// Covers what the message asks for. Its ID is left out, since clients make a new one for each try.
fn digest(send: &SendMessage) -> [u8; 32] {
    let mut message = send.message.clone();
    message.message_id.clear();
    crate::digest::of_json(json!([message, send.metadata]))
}
