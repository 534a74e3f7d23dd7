use weave_agent::{Context, Result};

use crate::{Ai, ModelCall, Session, Tools, VideoCall};

/// Adds models to a capability's [`Context`].
pub trait AiContext: sealed::Sealed {
    /// Asks the agent's model. Await it for the text.
    fn ai(&self, prompt: impl Into<String>) -> ModelCall;

    /// The agent's own choice of tools and limits, to use or to add to.
    fn tools(&self) -> Tools;

    /// Orders a video.
    fn video(&self, prompt: impl Into<String>) -> VideoCall;

    /// The agent's own settings for spoken sessions, to use or to change.
    fn session(&self) -> Session;

    /// Holds a spoken session for the caller, whose SDP offer this is, until it ends.
    ///
    /// The SDP answer is the task's artifact `sdp`. The caller sends each function call that the model makes as a
    /// message to the task, and gets the event that answers it as a status message.
    fn realtime(&self, session: Session, offer: impl Into<String>)
    -> impl Future<Output = Result<()>> + Send;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for weave_agent::Context {}
}

impl AiContext for Context {
    fn ai(&self, prompt: impl Into<String>) -> ModelCall {
        ModelCall::new(self.clone(), prompt.into())
    }

    fn tools(&self) -> Tools {
        Ai::of(self).map(|ai| ai.tools.clone()).unwrap_or_default()
    }

    fn video(&self, prompt: impl Into<String>) -> VideoCall {
        VideoCall::new(self.clone(), prompt.into())
    }

    fn session(&self) -> Session {
        Ai::of(self).map(|ai| ai.session.clone()).unwrap_or_default()
    }

    fn realtime(
        &self,
        session: Session,
        offer: impl Into<String>,
    ) -> impl Future<Output = Result<()>> + Send {
        session.hold(self.clone(), offer.into())
    }
}
