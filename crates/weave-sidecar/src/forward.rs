//! What goes to the upstream beside a permitted message.

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use weave_a2a::{Error, Message, Metadata, SendMessage};

/// What a task's first run needs of its request.
pub(crate) struct Opening {
    pub(crate) envelope: Envelope,
    /// Whether the caller named no context, so that the upstream cannot have one for it.
    pub(crate) is_new_context: bool,
    /// For a direct reply or an error, which the caller gets in place of our task. Dropped if the upstream makes a task.
    pub(crate) instead: oneshot::Sender<Result<Message, Error>>,
}

/// What came beside a message and goes with it to the upstream. A follow-up's is stored with it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Envelope {
    metadata: Metadata,
    accepted_output_modes: Vec<String>,
    /// Beside those that the task's first message activated.
    pub(crate) extensions: Vec<String>,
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

    pub(crate) fn around(self, message: Message) -> SendMessage {
        let mut send = SendMessage::from(message);
        (send.metadata, send.configuration.accepted_output_modes) =
            (self.metadata, self.accepted_output_modes);
        send
    }
}
