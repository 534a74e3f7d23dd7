use std::io;

use weave::{ConfigError, SetupError};
use weave_id::{ParseError, SpiffeId};

use crate::DevError;

/// Why the test kit could not do as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KitError {
    /// An agent did not start.
    #[error("the agent `{name}` did not start")]
    #[non_exhaustive]
    Start {
        /// The agent.
        name: String,
        /// Why not.
        #[source]
        cause: Box<SetupError>,
    },
    /// A configuration, or a policy that it names, is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// An agent with this ID is running already.
    #[error("{0} is in the cluster already; stop it before you add it again")]
    Duplicate(SpiffeId),
    /// No running agent has this ID.
    #[error("{0} is not a running agent of the cluster")]
    NotRunning(SpiffeId),
    /// The cluster has given nobody this ID.
    #[error("{0} is neither an agent nor a caller of the cluster")]
    Unknown(SpiffeId),
    /// Several agents have this name.
    #[error("several agents are named `{0}`; give the whole SPIFFE ID")]
    Ambiguous(String),
    /// The text is neither a name nor an ID.
    #[error("{0:?} is not an agent's name or a SPIFFE ID")]
    Name(String, #[source] ParseError),
    /// A certificate could not be made.
    #[error(transparent)]
    Identity(#[from] DevError),
    /// A link could not be opened.
    #[error("cannot open a port on loopback")]
    Socket(#[source] io::Error),
}
