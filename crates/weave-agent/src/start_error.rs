use std::{io, net::SocketAddr};

use weave_id::SpiffeId;
use weave_identity::IdentityError;

use crate::ApprovalWebhookError;

/// Why an agent did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// Two capabilities share a name.
    #[error("two capabilities are named `{0}`")]
    DuplicateCapability(String),
    /// A capability cannot be offered as declared.
    #[error("capability {name:?}: {problem}")]
    #[non_exhaustive]
    InvalidCapability {
        /// Its name.
        name: String,
        /// What is wrong.
        problem: String,
    },
    /// Two extensions share a URI.
    #[error("two extensions have the URI {0}")]
    DuplicateExtension(String),
    /// An added operation has the name of another, or of one of A2A's or Weave's own.
    #[error("the operation {0} is taken")]
    DuplicateOperation(&'static str),
    /// No caller could name an extension in a header.
    #[error("the extension URI {0:?} must have a scheme, and be ASCII with no space or comma")]
    ExtensionUri(String),
    /// The public URL is not a scheme and an authority.
    #[error("the public URL {0:?} must be like https://host:port; TLS ends at the agent, so it has no path")]
    PublicUrl(String),
    /// The card would not list JSON-RPC 1.0.
    #[error("the card's bindings must include JSON-RPC 1.0, which Weave's own operations use")]
    CardBindings,
    /// The roster was made for another agent.
    #[error("the roster belongs to {0}, not to this agent")]
    ForeignRoster(SpiffeId),
    /// The agent has no valid SVID.
    #[error(transparent)]
    Identity(#[from] IdentityError),
    /// Approval requests could not be announced.
    #[error(transparent)]
    ApprovalWebhook(#[from] ApprovalWebhookError),
    /// The agent has a [worker](crate::worker), such as a sidecar's upstream, and code of its own too.
    #[error("an agent with an upstream can have no capabilities or extensions of its own")]
    OwnCode,
    /// Its [worker](crate::worker) could not start.
    #[error(transparent)]
    Worker(Box<dyn std::error::Error + Send + Sync>),
    /// A [`BackgroundService`](crate::BackgroundService) could not get ready.
    #[error("cannot start {0}")]
    BackgroundService(&'static str, #[source] Box<dyn std::error::Error + Send + Sync>),
    /// The open tasks could not be read for a [check](crate::AgentBuilder::check_replay).
    #[error("cannot read the open tasks")]
    Tasks(#[source] weave_a2a::Error),
    /// The process may not catch signals.
    #[error("cannot catch SIGINT and SIGTERM")]
    Signals(#[source] io::Error),
    /// The port could not be opened.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
}

impl StartError {
    /// Says what is wrong with a capability.
    pub fn invalid_capability(name: &str, problem: impl Into<String>) -> Self {
        Self::InvalidCapability { name: name.to_owned(), problem: problem.into() }
    }
}
