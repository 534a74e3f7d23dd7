//! A permitted message on its way to the upstream, and the upstream's first word on its way back.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use weave_a2a::{Error, Event, Message, Metadata, Reply, Response, SendMessage, Update};

use super::Offer;

/// A caller waits this long to learn whether there will be a task at all. After that it gets the task.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same, for a caller that asked not to wait.
const HASTE: Duration = Duration::from_secs(1);

/// Work for the upstream.
pub(crate) struct Forward {
    pub(crate) action: Arc<str>,
    pub(crate) timeout: Option<Duration>,
    /// Only a task's first run has one, so a first message is never sent twice.
    pub(super) opening: Option<Box<Opening>>,
}

pub(super) struct Opening {
    pub(super) envelope: Envelope,
    /// Dropped if the upstream makes a task.
    pub(super) instead: oneshot::Sender<Result<Message, Error>>,
}

/// What came beside a message and goes with it to the upstream. A follow-up's is stored with it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Envelope {
    metadata: Metadata,
    accepted_output_modes: Vec<String>,
    /// Beside those that the task's first message activated.
    pub(super) extensions: Vec<String>,
}

/// A direct reply or an error of the upstream's, which the caller gets in place of our task.
pub(crate) struct FirstAnswer {
    answer: oneshot::Receiver<Result<Message, Error>>,
    patience: Duration,
}

impl Forward {
    pub(crate) fn new(offer: &Offer, message: &Message) -> Result<Self, Error> {
        let (action, timeout) = offer.select(message)?;
        Ok(Self { action: action.into(), timeout, opening: None })
    }

    /// For a task that runs again.
    pub(crate) fn again(action: Arc<str>) -> Self {
        Self { action, timeout: None, opening: None }
    }

    pub(crate) fn open(&mut self, callers: &SendMessage) -> FirstAnswer {
        let (instead, answer) = oneshot::channel();
        self.opening = Some(Box::new(Opening { envelope: Envelope::of(callers, &[]), instead }));
        FirstAnswer {
            answer,
            patience: if callers.configuration.return_immediately { HASTE } else { PATIENCE },
        }
    }
}

impl Envelope {
    /// The webhook stays behind: the upstream would dial it unscreened, and post its own IDs.
    pub(crate) fn of(send: &SendMessage, extensions: &[String]) -> Self {
        let mut metadata = send.metadata.clone();
        // Policy decided on the message's skill, and an upstream might prefer this one.
        metadata.remove("skillId");
        let accepted_output_modes = send.configuration.accepted_output_modes.clone();
        Self { metadata, accepted_output_modes, extensions: extensions.into() }
    }

    pub(super) fn around(self, message: Message) -> SendMessage {
        let mut send = SendMessage::from(message);
        (send.metadata, send.configuration.accepted_output_modes) =
            (self.metadata, self.accepted_output_modes);
        send
    }
}

impl FirstAnswer {
    pub(crate) async fn or(self, task: Response) -> Result<Response, Error> {
        let Ok(Ok(answer)) = tokio::time::timeout(self.patience, self.answer).await else { return Ok(task) };
        let message = answer?;
        Ok(match task {
            Response::Stream(_) => Response::Stream(
                futures::stream::iter([Ok(Event::new(None, Update::Message(message)))]).boxed(),
            ),
            _ => Response::Reply(Reply::Message(message)),
        })
    }
}
