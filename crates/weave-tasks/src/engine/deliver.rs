//! A webhook is one more reader of the log: it gets events in order, and holds up nobody else.

use std::{collections::HashSet, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::try_join, stream::FuturesUnordered};
use weave_a2a::Update;

use super::{Engine, Origin};
use crate::{
    Delivery, Executor, Notification, RunError,
    leased::{LeasedTask, Watch},
    log::{Head, Retry, Webhook},
};

/// How long one event is tried.
const LONGEST_EFFORT: Duration = Duration::from_secs(24 * 60 * 60);

impl<E: Executor> Engine<E> {
    /// Serves the task's webhooks, those to come too, for as long as the lease lasts.
    pub(super) async fn deliver_all(
        &self,
        leased: &LeasedTask,
        mut watch: Watch<'_>,
    ) -> Result<(), RunError> {
        // Most tasks never get one, and should not carry the room for serving it.
        watch.until(|head| !head.webhooks.is_empty() || head.next_announcement().is_some()).await?;
        Box::pin(try_join(self.deliver_each(leased, watch), self.announce_all(leased))).await.map(drop)
    }

    async fn deliver_each(&self, leased: &LeasedTask, mut watch: Watch<'_>) -> Result<(), RunError> {
        let (mut served, mut deliveries) = (HashSet::new(), FuturesUnordered::new());
        loop {
            let has_new =
                |head: &Head| head.webhooks.iter().any(|webhook| !served.contains(&webhook.config.id));
            tokio::select! {
                head = watch.until(has_new) => {
                    for id in head?.webhooks.iter().map(|webhook| webhook.config.id.clone()) {
                        if served.insert(id.clone()) {
                            deliveries.push(async move { self.deliver(leased, &id).await.map(|()| id) }.boxed());
                        }
                    }
                }
                Some(deleted) = deliveries.next() => {
                    served.remove(&deleted?);
                    watch = leased.watch();
                }
            }
        }
    }

    /// Returns when the config is deleted.
    async fn deliver(&self, leased: &LeasedTask, id: &str) -> Result<(), RunError> {
        let origin = leased.patiently(|| self.origin(&leased.owner, &leased.id)).await?;
        let mut watch = leased.watch();
        let head = watch.current().await?;
        // The 0.3 form is the whole task, so this follows along from the start.
        let (mut folded, mut cursor) = (head.blank_task(), leased.tasks.cursor(head, 0));
        loop {
            let head = watch
                .until(|head| head.webhook(id).is_none_or(|webhook| webhook.position < head.length))
                .await?;
            let Some(webhook) = head.webhook(id) else { return Ok(()) };
            let entry = match cursor.next().await {
                Ok(entry) => entry,
                Err(error) => {
                    leased.pause(error).await?;
                    continue;
                }
            };
            let is_due = entry.record.is_event() && cursor.position > webhook.position;
            let update = entry.into_update(&head);
            folded.extend(update.clone());
            let body = match update.filter(|_| is_due) {
                Some(Update::StatusUpdate(_)) if webhook.is_v0_3 => {
                    Some(("application/json", folded.to_v0_3()))
                }
                Some(update) if !webhook.is_v0_3 => Some(("application/a2a+json", serde_json::json!(update))),
                _ => None,
            };

            let mut position = cursor.position;
            if let Some((media_type, body)) = &body
                && !self.post(leased, id, &origin, media_type, body.to_string().into()).await?
            {
                // A dead webhook would spend a day on each event of its backlog; only the latest is still tried.
                position = position.max(leased.watch().current().await?.latest_event);
            }
            if position > webhook.position && (body.is_some() || position >= head.length) {
                let advance = |webhook: &mut Webhook| {
                    (webhook.position, webhook.retry) = (webhook.position.max(position), None);
                };
                watch.saw(leased.amend(|head| head.change_webhook(id, advance)).await?);
            }
        }
    }

    /// False if every try failed.
    async fn post(
        &self,
        leased: &LeasedTask,
        id: &str,
        origin: &Origin,
        media_type: &'static str,
        body: Bytes,
    ) -> Result<bool, RunError> {
        loop {
            // Read for each try, so that a deleted config gets nothing more and a mended one takes effect.
            let mut watch = leased.watch();
            let head = watch.current().await?;
            let (Some(webhook), Ok(webhooks)) = (head.webhook(id), self.webhooks()) else { return Ok(true) };
            let retry = webhook.retry.unwrap_or_else(Retry::now);
            let pause = retry.next_try.remaining();
            if !pause.is_zero() {
                watch.change_within(&head, pause).await?;
                continue;
            }
            let notification = Notification {
                owner: &head.owner,
                origin,
                config: &webhook.config,
                media_type,
                body: body.clone(),
            };
            match webhooks.deliver(notification).await {
                Delivery::Done => return Ok(true),
                Delivery::Failed(_) if retry.age() < LONGEST_EFFORT => {
                    let postpone = |webhook: &mut Webhook| webhook.retry = Some(retry.postponed());
                    leased.amend(|head| head.change_webhook(id, postpone)).await?;
                }
                Delivery::Failed(reason) => {
                    tracing::warn!(reason, "a push notification was given up");
                    return Ok(false);
                }
                Delivery::Refused(reason) => {
                    tracing::warn!(reason, "a push notification was refused");
                    return Ok(true);
                }
            }
        }
    }
}

impl Head {
    fn change_webhook(&mut self, id: &str, change: impl Fn(&mut Webhook)) {
        self.webhooks.iter_mut().filter(|webhook| webhook.config.id == id).for_each(change);
    }
}
