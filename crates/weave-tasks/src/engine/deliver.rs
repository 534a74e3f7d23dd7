//! A webhook is one more reader of the log: it gets events in order, and holds up nobody else.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use weave_a2a::{Error, TaskId, Update};

use super::{Engine, Origin};
use crate::{Delivery, Executor, Notification, log::Head};

/// Pauses start at a quarter of a second and double, so the last try comes after about four minutes.
const RETRIES: usize = 10;

impl<E: Executor> Engine<E> {
    /// Makes sure that each of the task's webhooks is being served.
    pub(super) fn deliver_all(&self, head: &Head) {
        for webhook in &head.webhooks {
            let key = (head.id.clone(), webhook.config.id.clone());
            let is_served = head.state.is_terminal() && webhook.position >= head.length;
            if is_served || !self.0.delivering.insert(key.clone()) {
                continue;
            }
            let (engine, owner) = (self.clone(), head.owner.clone());
            self.0.work.spawn(async move {
                let outcome =
                    engine.0.halted.run_until_cancelled(engine.deliver(&owner, &key.0, &key.1)).await;
                engine.0.delivering.remove(&key);
                match outcome {
                    // The config may have been made anew while this delivery was winding up.
                    Some(Ok(())) => {
                        if let Ok(head) = engine.0.tasks.head(&owner, &key.0).await {
                            engine.deliver_all(&head);
                        }
                    }
                    Some(Err(error)) => tracing::warn!(task = %key.0, %error, "push notifications stopped"),
                    None => {}
                }
            });
        }
    }

    async fn deliver(&self, owner: &str, task: &TaskId, id: &str) -> Result<(), Error> {
        let tasks = &self.0.tasks;
        let origin = self.origin(owner, task).await?;
        let mut changes = tasks.signals.listen(task);
        // Unlike the rest, the 0.3 form is the whole task, so this follows along.
        let mut reader = None;
        loop {
            let head = tasks.head(owner, task).await?;
            let Some(webhook) = head.webhook(id) else { return Ok(()) };
            if webhook.position >= head.length {
                if head.state.is_terminal() {
                    return Ok(());
                }
                changes.changed().await;
                continue;
            }
            let (cursor, folded) =
                reader.get_or_insert_with(|| (tasks.cursor(head.clone(), 0), head.blank_task()));
            let record = cursor.next().await?.record;
            let is_due = record.is_event() && cursor.position > webhook.position;
            let update = record.into_update(&head);
            folded.apply(update.clone());

            let body = match update {
                _ if !is_due => None,
                Update::StatusUpdate(_) if webhook.is_v0_3 => Some(("application/json", folded.to_v0_3())),
                _ if webhook.is_v0_3 => None,
                update => Some(("application/a2a+json", serde_json::json!(update))),
            };
            let mut position = cursor.position;
            if let Some((media_type, body)) = &body
                && !self.post(&head, id, &origin, media_type, body.to_string().into()).await?
            {
                // A dead webhook would spend minutes on each event of its backlog; only the latest is still tried.
                position = position.max(tasks.head(owner, task).await?.length - 1);
            }
            if position > webhook.position && (body.is_some() || position == head.length) {
                let advance = |head: &mut Head| {
                    let served = head.webhooks.iter_mut().filter(|webhook| webhook.config.id == id);
                    served.for_each(|webhook| webhook.position = webhook.position.max(position));
                    Ok(())
                };
                tasks.amend(owner, task, advance).await?;
            }
        }
    }

    /// False if every try failed.
    async fn post(
        &self,
        task: &Head,
        id: &str,
        origin: &Origin,
        media_type: &'static str,
        body: bytes::Bytes,
    ) -> Result<bool, Error> {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_times(RETRIES)
            .with_jitter()
            .build();
        loop {
            // Read for each try, so that a deleted config gets nothing more and a mended one takes effect.
            let head = self.0.tasks.head(&task.owner, &task.id).await?;
            let Some(webhook) = head.webhook(id) else { return Ok(true) };
            let notification = Notification {
                owner: &head.owner,
                origin,
                config: &webhook.config,
                media_type,
                body: body.clone(),
            };
            match (self.webhooks()?.deliver(notification).await, pauses.next()) {
                (Delivery::Done, _) => return Ok(true),
                (Delivery::Failed(_), Some(pause)) => tokio::time::sleep(pause).await,
                (Delivery::Failed(reason), None) => {
                    tracing::warn!(task = %head.id, reason, "a push notification was given up");
                    return Ok(false);
                }
                (Delivery::Refused(reason), _) => {
                    tracing::warn!(task = %head.id, reason, "a push notification was refused");
                    return Ok(true);
                }
            }
        }
    }
}
