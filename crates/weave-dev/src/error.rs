use std::{
    io,
    path::{Path, PathBuf},
};

use weave_id::{SpiffeId, TrustDomain};
use weave_identity::IdentityError;

/// Why a development identity could not be made or served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DevError {
    /// A key, certificate or token could not be made.
    #[error("the development CA could not issue: {0}")]
    Issue(String),
    /// What was asked for is not a usable identity.
    #[error(transparent)]
    Identity(#[from] IdentityError),
    /// A server was asked to hand out an ID that its CA does not vouch for.
    #[error("{id} is not in the CA's trust domain, {domain}")]
    #[non_exhaustive]
    ForeignId {
        /// The ID asked for.
        id: SpiffeId,
        /// The CA's domain.
        domain: TrustDomain,
    },
    /// A server was given a lifetime too short to rotate within.
    #[error("an SVID must live for at least one second")]
    LifetimeTooShort,
    /// A file or socket could not be made.
    #[error("{}: {error}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or socket.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
}

impl DevError {
    pub(crate) fn issue(error: impl ToString) -> Self {
        Self::Issue(error.to_string())
    }

    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io { path: path.to_owned(), error }
    }
}
