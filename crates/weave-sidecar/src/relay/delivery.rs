//! Gets a follow-up to the upstream. The caller has been told that it is taken, so it must not be lost.
//!
//! The link records that a message is on its way before it leaves. Whoever finds that mark, after a crash or a
//! broken connection, looks for the message at the upstream and sends it again only if there is no sign of it.

use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep};
use weave_a2a::{Activation, Error, ErrorKind, Message, Task, TaskState, TaskStatus, Update};
use weave_tasks::fingerprint;

use super::Relay;
use crate::{
    errors::screened,
    feed::{self, Feed, Manner, OUTAGE},
    forward::Envelope,
};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Some agents record a message only when their code first says something.
const TIME_TO_SHOW: Duration = Duration::from_secs(2);

/// How a follow-up fared.
pub(super) enum Delivery {
    Answered(Box<Update>, Feed),
    /// The upstream has it, but its answer was lost.
    Found,
    Refused(Error),
}

impl Relay<'_> {
    /// Delivers the caller's next message, and records that it has gone.
    pub(super) async fn deliver(
        &mut self,
        message: Message,
        envelope: Envelope,
        manner: Manner,
    ) -> Result<Delivery, Error> {
        let number = self.link.handed + 1;
        let message = self.translated(message, number).await?.with_task(self.upstream_task().await?);
        let mut extensions = [self.extensions, &envelope.extensions].concat();
        extensions.sort_unstable();
        extensions.dedup();
        let client = self
            .client
            .with_extensions(Activation::requesting(extensions))
            .with_idempotency_key(&message.message_id);
        let send = envelope.around(message);

        let (began, mut breaks) = (Instant::now(), Vec::new());
        let delivery = loop {
            if self.link.is_sending && self.has_arrived(&send.message).await? {
                break Delivery::Found;
            }
            // The message itself may be what breaks the connection, so it gets one more try and no more.
            if let [_, error] = breaks.as_slice() {
                break Delivery::Refused(Error::clone(error));
            }
            self.link.is_sending = true;
            self.save().await?;
            match feed::send(&client, send.clone(), manner).await {
                Ok((first, rest)) => break Delivery::Answered(first.into(), rest),
                Err(error) if error.kind() == ErrorKind::ConnectionLost => breaks.push(error),
                Err(error) => {
                    let pause = error.retry_after().unwrap_or_default().clamp(RETRY_PAUSE, OUTAGE);
                    if !feed::is_passing(&error) || began.elapsed() + pause > OUTAGE {
                        break Delivery::Refused(error);
                    }
                    self.link.is_sending = false;
                    sleep(pause).await;
                }
            }
        };
        (self.link.handed, self.link.is_sending) = (number, false);
        (self.link.is_waiting, self.link.question) = (false, None);
        self.save().await.map(|()| delivery)
    }

    async fn has_arrived(&self, message: &Message) -> Result<bool, Error> {
        let mut reads = feed::poll(self.client.clone(), self.upstream_task().await?.into());
        let mut first_read = None;
        while let Some(task) = reads.next().await.transpose().map_err(screened)? {
            if self.shows(&task, message) {
                return Ok(true);
            }
            if first_read.get_or_insert_with(Instant::now).elapsed() >= TIME_TO_SHOW {
                break;
            }
        }
        Ok(false)
    }

    /// Not every agent keeps a history, but one that was waiting moves on only for a message.
    fn shows(&self, task: &Task, message: &Message) -> bool {
        let has_moved_on = task.status.state != TaskState::InputRequired
            || self.link.question.as_ref().is_some_and(|asked| *asked != question(&task.status));
        task.status.state.is_terminal()
            || self.link.is_waiting && has_moved_on
            || task.history.iter().any(|known| known.message_id == message.message_id)
    }
}

/// Tells one request for input from the next.
pub(super) fn question(status: &TaskStatus) -> String {
    fingerprint(&json!(status.message.as_ref().map(|asked| (&asked.message_id, &asked.parts))))
}
